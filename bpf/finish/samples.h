/*
 * Random samples for those who watch. Each watcher has a ring of its own and
 * a lease that it keeps renewing, so that one that is killed costs nothing.
 *
 * A watcher takes one packet in its stride, on all CPUs alike, and steers the
 * stride to the rate that it wants. So the total is the same on any host.
 */
#pragma once

#include "../common/cpu.h"
#include "../common/packet.h"

enum sample_layout {
	MAX_WATCHERS = 8,
	SAMPLE_HEAD_BYTES = 192, /* the headers, and the payload that a condition can reach */
	SAMPLE_FRAME_BYTES = 512,
	BACKLOG_STEPS = 16,
	MAX_STRIDE = 1 << (31 - BACKLOG_STEPS),
};

struct lease {
	__u64 until;
	__u32 stride;
	__u16 frame_bytes; /* SAMPLE_HEAD_BYTES or SAMPLE_FRAME_BYTES */
	__u16 fates;	   /* a bit for each that is wanted */
};

/* The first bytes of the frame follow it in the ring. */
struct sample {
	__u64 time;
	__u32 weight; /* how many packets it stands for */
	__u32 length;
	__u16 frame_bytes;
	__u16 row;
	__u8 reason;
	__u8 fate;
	__u8 rank;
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

/* Returns the watcher's ring and sets its lease, or returns NULL if nobody is there. */
INLINE void *live_ring(__u32 watcher, __u64 now, struct lease **lease)
{
	*lease = bpf_map_lookup_elem(&leases, &watcher);
	return *lease && now < (*lease)->until ? bpf_map_lookup_elem(&rings, &watcher) : NULL;
}

/*
 * A flood can begin, or the watcher be held up, between two steerings. So the
 * stride doubles with each step by which the second half of the ring fills.
 * Asking how full it is takes no lock, while adding to it does.
 */
INLINE __u32 stride_of(const struct lease *lease, void *ring)
{
	__u64 step = bpf_ringbuf_query(ring, BPF_RB_RING_SIZE) / (2 * BACKLOG_STEPS);
	__u64 steps = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) / step;

	return steps < BACKLOG_STEPS ? lease->stride : lease->stride << (steps - BACKLOG_STEPS + 1);
}

/* Called once a jiffy. The CPU picks as many packets as the keenest watcher wants. */
GLOBAL int steer_sampling(struct cpu *cpu)
{
	if (!cpu)
		return 0;
	cpu->stride = 0;
	cpu->random ^= cpu->now;
#pragma nounroll
	for (__u32 watcher = 0; watcher < MAX_WATCHERS; watcher++) {
		struct lease *lease;
		void *ring = live_ring(watcher, cpu->now, &lease);
		__u32 stride = ring ? stride_of(lease, ring) : 0;

		if (stride && (!cpu->stride || stride < cpu->stride))
			cpu->stride = stride;
	}
	return 0;
}

/* Picks by chance rather than by count, which traffic with a rhythm would fool. */
INLINE bool is_sampled(struct cpu *cpu)
{
	return UNLIKELY(cpu->stride) && !draw(cpu, cpu->stride);
}

/* room must be a constant. Watchers poll, since waking one costs more than a sample does. */
INLINE void put_sample(struct xdp_md *ctx, void *ring, const struct sample *s, __u64 room)
{
	struct sample *out = bpf_ringbuf_reserve(ring, sizeof(*out) + room, 0);
	__u64 last = (__u64)s->length - 1;

	if (!out)
		return;
	/* Counting to the last byte shows Linux 6.1 that the size is not zero. */
	OPAQUE(last);
	if (last >= room)
		last = room - 1;
	OPAQUE(last);
	*out = *s;
	if (last < room && !bpf_xdp_load_bytes(ctx, 0, out + 1, last + 1))
		out->frame_bytes = last + 1;
	bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
}

GLOBAL int offer_sample(struct xdp_md *ctx, struct cpu *cpu, struct sample *s, __u32 watcher)
{
	struct lease *lease;
	void *ring;

	if (!cpu || !s || !(ring = live_ring(watcher, s->time, &lease)) ||
	    !(lease->fates >> s->fate & 1))
		return 0;
	/* The CPU has picked one packet in its own stride. A watcher may want fewer. */
	s->weight = stride_of(lease, ring);
	if (s->weight <= cpu->stride)
		s->weight = cpu->stride;
	else if (draw(cpu, s->weight) >= cpu->stride)
		return 0;
	if (lease->frame_bytes == SAMPLE_FRAME_BYTES)
		put_sample(ctx, ring, s, SAMPLE_FRAME_BYTES);
	else
		put_sample(ctx, ring, s, SAMPLE_HEAD_BYTES);
	return 0;
}

/* Watchers read the packet's fields from the frame, so call this before rewriting it. */
GLOBAL int send_sample(struct xdp_md *ctx, struct cpu *cpu, const struct packet *p,
		       const struct verdict *v)
{
	struct sample s;

	if (!p || !v)
		return 0;
	__builtin_memset(&s, 0, sizeof(s));
	s.time = bpf_ktime_get_ns();
	s.length = p->length;
	s.rank = shown_rank(p);
	s.row = v->row;
	s.reason = v->reason;
	s.fate = v->fate;
#pragma nounroll
	for (__u32 watcher = 0; watcher < MAX_WATCHERS; watcher++)
		offer_sample(ctx, cpu, &s, watcher);
	return 0;
}
