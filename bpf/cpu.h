/* What each CPU keeps for itself, and the clock. */
#pragma once

#include "generation.h"

/* How many packets a jiffy have their socket looked up on the off chance. See reply.h. */
#define PROBES_PER_JIFFY 16

#define PACKETS_PER_READING 8

/* What shortcut.h needs, as of this jiffy. */
struct shortcut {
	__u32 ports_below; /* 0 while there is no shortcut */
	__u32 row;
	__u64 clock;
	struct list_index sources;
	struct limit limit;
};

struct cpu {
	__u64 jiffies;
	__u64 now; /* as last read, which was in that jiffy */
	__u16 probes;
	__u16 packets; /* counted only to pace finer_time */

	/* One packet in stride is sampled; none if it is 0. */
	__u32 stride;
	__u64 random;
	__u64 sampling_since;
	__u32 samples;
	__u32 samples_per_round;
	bool samples_passes;

	/* Admitted packets whose source had no bucket, in this second and the one before. */
	__u64 newcomers;
	__u64 earlier_newcomers;
	__u64 second;

	__u64 shared_buckets; /* packets that found their line of a table full */
	__u64 bans;	      /* made automatically */

	/* Packets sent to the queue, and those that got there. */
	__u64 ticketed;
	__u64 stamped;

	struct shortcut shortcut;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct cpu);
} cpus SEC(".maps");

INLINE struct cpu *this_cpu(void)
{
	__u32 key = 0;

	return bpf_map_lookup_elem(&cpus, &key);
}

/*
 * Reading the real clock costs more than all the rest of a decision, while
 * reading jiffies is one load. So each CPU reads the clock once a jiffy, and
 * uses that unless the policy needs better.
 */
INLINE void read_clock(struct cpu *cpu)
{
	__u64 second;

	cpu->jiffies = bpf_jiffies64();
	cpu->now = bpf_ktime_get_ns();
	cpu->probes = PROBES_PER_JIFFY;

	second = cpu->now / SECOND;
	if (second != cpu->second) {
		cpu->earlier_newcomers = second == cpu->second + 1 ? cpu->newcomers : 0;
		cpu->newcomers = 0;
		cpu->second = second;
	}
}

/*
 * A shared bucket that refilled once a jiffy would give all its tokens to the
 * jiffy's first packets. It needs no exact time, only one that keeps moving.
 */
INLINE __u64 finer_time(struct cpu *cpu, __u32 features)
{
	if (features & USES_FINE_CLOCK || ++cpu->packets % PACKETS_PER_READING == 0)
		cpu->now = bpf_ktime_get_ns();
	return cpu->now;
}
