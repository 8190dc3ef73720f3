/*
 * A botnet's flood is mostly what its sources send beyond their shares. Finding
 * that out takes several tables, so the answer is noted here for as long as it holds.
 * The notes of 64k bots fit in a CPU's own cache.
 */
#pragma once

#include "memory.h"

#define EXCESS_SET_BITS 15
#define EXCESS_WAYS 4
#define EXCESS_TICK_SHIFT 16
#define LONGEST_EXCESS (4096ULL << EXCESS_TICK_SHIFT) /* 268 ms */

/*
 * A note adds up a hash of a source and the kind of its packets, and the time until which
 * those are in excess. For any other source or kind, subtracting its own hash leaves no
 * time that is near, but for four chances in a million.
 *
 * A set's newest note comes first, and pushes the oldest out.
 */
struct excess_set {
	__u32 notes[EXCESS_WAYS];
};

struct excesses {
	struct excess_set sets[1 << EXCESS_SET_BITS];
};

DIRECT_MAP(excesses, struct excesses)

/* Returns the source's set, and the note that would say that its excess ends now. */
INLINE struct excess_set *excess_set_of(const struct generation *gen, const struct packet *p,
					__u32 *ending_now)
{
	__u64 kind = (p->flags & (IS_TCP | IS_SYN)) + p->priority + 1;
	__u64 hash = (source_of(p) ^ gen->memories.seed * kind) * GOLDEN_RATIO;

	*ending_now = (hash + p->now) >> EXCESS_TICK_SHIFT;
	return &excesses()->sets[hash >> (64 - EXCESS_SET_BITS)];
}

/* It has no branch, since the CPU could not foresee which note matches. */
INLINE bool is_in_excess(const struct generation *gen, const struct packet *p)
{
	__u32 ending_now;
	const struct excess_set *set = excess_set_of(gen, p, &ending_now);
	__s64 near = 0;

#pragma unroll
	for (int i = 0; i < EXCESS_WAYS; i++) {
		__u32 left = SHARED(set->notes[i]) + ~ending_now;

		near |= (__s64)left - (LONGEST_EXCESS >> EXCESS_TICK_SHIFT);
	}
	return near < 0;
}

/* If the source is known, m says when its usual rate has room again, which ends the excess. */
INLINE void note_excess(const struct generation *gen, const struct packet *p,
			const struct memory *m, __u64 length)
{
	__u32 ending_now;
	struct excess_set *set = excess_set_of(gen, p, &ending_now);

	if (m && m->flags & KNOWN)
		length = MIN(length, wait_for_usual_rate(m, p));
#pragma unroll
	for (int i = EXCESS_WAYS - 1; i > 0; i--)
		SHARED(set->notes[i]) = SHARED(set->notes[i - 1]);
	SHARED(set->notes[0]) = ending_now + (MIN(length, LONGEST_EXCESS) >> EXCESS_TICK_SHIFT);
}
