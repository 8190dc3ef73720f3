/* What each CPU keeps for itself, and the clock. */
#pragma once

#include "generation.h"

enum hold_layout {
	MAX_HOLDS = 8,
	HOLD_INDEX = 0xffff, /* of their limits: one more is 0, which names none in a verdict */
};

#define LONG_PAUSE (MILLISECOND / 2)
#define RANK_PLACES 8 /* a power of two, so that a mask bounds the index */

struct outcomes {
	__u64 admitted;
	__u64 refused;
};

struct cpu {
	__u64 jiffies;
	__u64 now;	 /* as last read, which was in that jiffy */
	__s32 countdown; /* of packets, to the next reading */
	__u32 now_ms;
	__u32 readings; /* in this jiffy */

	__u8 last_generation;

	/* One packet in stride is sampled; none if it is 0. */
	__u32 stride;
	__u64 random;

	/* Admitted packets whose source had no bucket, in this second and the one before. */
	__u64 newcomers;
	__u64 earlier_newcomers;
	__u64 second;

	__u64 shared_buckets; /* packets that shared a slot in a full table */
	__u64 bans;	      /* made automatically */
	__u64 cookies_back;   /* that their sources answered */
	struct outcomes ranks[RANK_PLACES];
	struct outcomes holds[MAX_HOLDS];

	/* Times of over LONG_PAUSE in which it took no packet. A ring may have overflowed in them.
	 */
	__u64 pauses;
	__u64 paused; /* nanoseconds */

	/* Packets sent to the queue, and those that got there. */
	__u64 ticketed;
	__u64 stamped;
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

/* Checking that the last packet's generation is still in force is quicker than finding it. */
INLINE struct generation *generation_for(struct cpu *cpu, __u64 now)
{
	struct generation *gen = nth_generation(cpu->last_generation);

	if (UNLIKELY(gen->serial != 2 * SHARED(root()->serial)) || UNLIKELY(now >= gen->deadline))
		gen = nth_generation(cpu->last_generation = generation_at(now));
	return gen;
}

/* Returns a random number below n. */
INLINE __u32 draw(struct cpu *cpu, __u64 n)
{
	cpu->random = cpu->random * 6364136223846793005 + 1;
	return (cpu->random >> 32) * n >> 32;
}

INLINE void begin_jiffy(struct cpu *cpu)
{
	__u64 second = cpu->now / SECOND;

	cpu->jiffies = bpf_jiffies64();
	cpu->readings = 0;
	if (second != cpu->second) {
		cpu->earlier_newcomers = second == cpu->second + 1 ? cpu->newcomers : 0;
		cpu->newcomers = 0;
		cpu->second = second;
	}
}

/*
 * Reading the real clock costs as much as all the rest of a drop. So a CPU reads
 * it for each of a jiffy's first few packets, and then ever more seldom. The time
 * is thus exact in calm, and under a flood it lags by a few dozen packets.
 */
INLINE bool clock_is_due(struct cpu *cpu)
{
	return UNLIKELY(--cpu->countdown < 0) || UNLIKELY(bpf_jiffies64() != cpu->jiffies);
}

/* Right to a jiffy. A CPU that receives packets too is spared a call. */
INLINE __u64 rough_time(void)
{
	const struct cpu *cpu = this_cpu();

	return cpu && bpf_jiffies64() == cpu->jiffies ? cpu->now : bpf_ktime_get_coarse_ns();
}

/* Spares most packets a division. */
INLINE __u32 milliseconds(const struct cpu *cpu, __u64 now)
{
	return LIKELY(now == cpu->now) ? cpu->now_ms : now / MILLISECOND;
}

/* Returns whether a new jiffy has begun. */
INLINE bool read_clock(struct cpu *cpu)
{
	const __u32 exact_readings = 8;
	bool new_jiffy = bpf_jiffies64() != cpu->jiffies;
	__u64 now = bpf_ktime_get_ns();

	if (now - cpu->now > LONG_PAUSE) {
		cpu->pauses++;
		cpu->paused += now - cpu->now;
	}
	cpu->now = now;
	cpu->now_ms = cpu->now / MILLISECOND;
	if (new_jiffy)
		begin_jiffy(cpu);
	cpu->countdown = cpu->readings++ - exact_readings;
	return new_jiffy;
}
