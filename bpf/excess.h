/*
 * A botnet's flood is mostly what its sources send beyond their shares. Finding
 * that out takes several tables, so the answer is noted here for as long as it holds.
 */
#pragma once

#include "memory.h"

#define EXCESS_BITS 14
#define LONGEST_EXCESS_US 16384

/*
 * Each word adds up a source's hash, the kind of its packets, and the time until which
 * those are in excess. For any other source or kind, subtracting its own leaves no time
 * that is near.
 */
struct excesses {
	__u64 words[1 << EXCESS_BITS];
};

DIRECT_MAP(excesses, struct excesses)

/* Returns the source's word, and what it would hold if the excess ended now. */
INLINE __u64 *excess_word(const struct generation *gen, const struct packet *p, __u64 *ending_now)
{
	__u64 hash = (p->source ^ gen->memories.seed) * GOLDEN_RATIO;
	__u64 kind = p->flags & (IS_TCP | IS_SYN | IS_ESTABLISHED | IS_ADMIN);

	*ending_now = hash + (kind << 32) + (p->now >> 10);
	return &excesses()->words[hash >> (64 - EXCESS_BITS)];
}

INLINE bool is_in_excess(const struct generation *gen, const struct packet *p)
{
	__u64 ending_now, *word = excess_word(gen, p, &ending_now);

	return SHARED(*word) - ending_now - 1 < LONGEST_EXCESS_US;
}

INLINE void note_excess(const struct generation *gen, const struct packet *p, __u32 for_us)
{
	__u64 ending_now, *word = excess_word(gen, p, &ending_now);

	SHARED(*word) = ending_now + MIN(for_us, LONGEST_EXCESS_US);
}
