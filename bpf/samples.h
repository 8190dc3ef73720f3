/*
 * Random samples for those who watch. Each watcher has a ring of its own and
 * a lease that it keeps renewing, so that one that is killed costs nothing.
 */
#pragma once

#include "cpu.h"
#include "packet.h"

enum sample_layout {
	MAX_WATCHERS = 8,
	SAMPLE_FRAME_BYTES = 512,
	SAMPLING_ROUNDS_PER_SECOND = 50,
};

#define SAMPLING_ROUND (SECOND / SAMPLING_ROUNDS_PER_SECOND)

struct lease {
	__u64 until;
	__u32 samples_per_round; /* the stride keeps each CPU between half of this and all */
	__u32 wants_frames;	 /* and only of packets that are refused */
};

struct sample {
	struct address from;
	__u64 time;
	__u32 weight; /* how many packets it stands for */
	__u32 length;
	__u16 source_port;
	__u16 port;
	__u16 flags;
	__u16 row;
	__u8 protocol;
	__u8 reason;
	__u8 fate;
	__u32 frame_bytes;
};

struct sample_with_frame {
	struct sample sample;
	__u8 frame[SAMPLE_FRAME_BYTES];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_WATCHERS);
	__type(key, __u32);
	__type(value, struct lease);
} leases SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, MAX_WATCHERS);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_RINGBUF);
			__uint(max_entries, 65536);
		});
} rings SEC(".maps");

INLINE struct lease *live_lease(__u32 watcher, __u64 now)
{
	struct lease *lease = bpf_map_lookup_elem(&leases, &watcher);

	return lease && now < lease->until ? lease : NULL;
}

/* Called once a jiffy. */
GLOBAL int steer_sampling(struct cpu *cpu)
{
	if (!cpu)
		return 0;
	cpu->samples_per_round = 0;
	cpu->samples_passes = false;
#pragma nounroll
	for (__u32 watcher = 0; watcher < MAX_WATCHERS; watcher++) {
		struct lease *lease = live_lease(watcher, cpu->now);

		if (lease && lease->samples_per_round > cpu->samples_per_round)
			cpu->samples_per_round = lease->samples_per_round;
		if (lease && !lease->wants_frames)
			cpu->samples_passes = true;
	}
	if (!cpu->samples_per_round) {
		cpu->stride = 0;
		return 0;
	}
	if (cpu->stride && cpu->now < cpu->sampling_since + SAMPLING_ROUND)
		return 0;
	if (cpu->stride <= 1 || cpu->now > cpu->sampling_since + 8 * SAMPLING_ROUND)
		cpu->stride = 1;
	else if (cpu->samples < cpu->samples_per_round / 2)
		cpu->stride /= 2;
	cpu->sampling_since = cpu->now;
	cpu->samples = 0;
	cpu->random ^= cpu->now;
	return 0;
}

/* Watchers poll, since waking one costs more than a sample does. */
INLINE void send_frame(struct xdp_md *ctx, void *ring, const struct sample *s)
{
	struct sample_with_frame *out = bpf_ringbuf_reserve(ring, sizeof(*out), 0);
	__u64 size = s->length < SAMPLE_FRAME_BYTES ? s->length : SAMPLE_FRAME_BYTES;

	if (!out)
		return;
	/* Changes nothing, but shows Linux 6.1 that the size is not zero. */
	size = ((size - 1) & (SAMPLE_FRAME_BYTES - 1)) + 1;
	out->sample = *s;
	if (!bpf_xdp_load_bytes(ctx, 0, out->frame, size))
		out->sample.frame_bytes = size;
	bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
}

GLOBAL int send_sample(struct xdp_md *ctx, struct cpu *cpu, const struct packet *p,
		       const struct verdict *v)
{
	struct sample s;

	if (!cpu || !p || !v || (v->fate == FATE_PASS && !cpu->samples_passes))
		return 0;
	__builtin_memset(&s, 0, sizeof(s));
	s.from = p->from;
	s.time = bpf_ktime_get_ns();
	s.weight = cpu->stride;
	s.length = p->length;
	s.source_port = p->source_port;
	s.port = p->port;
	s.flags = p->flags;
	s.protocol = p->protocol;
	s.row = v->row;
	s.reason = v->reason;
	s.fate = v->fate;
	if (++cpu->samples % cpu->samples_per_round == 0)
		cpu->stride *= 2;

#pragma nounroll
	for (__u32 i = 0; i < MAX_WATCHERS; i++) {
		__u32 watcher = i;
		struct lease *lease = live_lease(watcher, s.time);
		void *ring = lease ? bpf_map_lookup_elem(&rings, &watcher) : NULL;

		if (!lease || !ring)
			continue;
		if (!lease->wants_frames)
			bpf_ringbuf_output(ring, &s, sizeof(s), BPF_RB_NO_WAKEUP);
		else if (s.fate != FATE_PASS)
			send_frame(ctx, ring, &s);
	}
	return 0;
}

/* By chance rather than by count, which traffic with a rhythm would fool. */
INLINE bool is_sampled(struct cpu *cpu)
{
	if (LIKELY(!cpu->stride))
		return false;
	cpu->random = cpu->random * 6364136223846793005 + 1;
	return !((cpu->random >> 32) * cpu->stride >> 32);
}
