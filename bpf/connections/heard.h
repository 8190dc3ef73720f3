/*
 * The UDP flows that were lately let in. What the host then sends on one is an answer, and
 * not a question. Every datagram that passes is noted, so the table is small enough to stay
 * cached. It forgets 0.4% of the flows over the next 5,000, and 7% over 15,000.
 *
 * A word holds three tags, the newest lowest, above the time of the newest.
 */
#pragma once

#include "../common/base.h"

#define HEARD_BITS 14
#define HEARD_TAG_BITS 17
#define HEARD_TIME_BITS (64 - 3 * HEARD_TAG_BITS)
#define HEARD_TIME_MASK ((1 << HEARD_TIME_BITS) - 1)
#define NEWEST_HEARD (((1 << HEARD_TAG_BITS) - 1) << HEARD_TIME_BITS)
#define HEARD_TICK_SHIFT 27 /* 134 ms */
#define HEARD_TICKS 8

struct heard {
	__u64 words[1 << HEARD_BITS];
};

DIRECT_MAP(heard, struct heard)

INLINE __u64 *heard_word(__u64 hash)
{
	return &heard()->words[hash >> (64 - HEARD_BITS)];
}

/* The word that would hold only this flow. */
INLINE __u64 heard_now(__u64 hash, __u64 now)
{
	return (hash >> 16 & NEWEST_HEARD) | (now >> HEARD_TICK_SHIFT & HEARD_TIME_MASK);
}

/* Clears a word that is over a second old. Another CPU's clock may be a tick ahead. */
INLINE __u64 if_recent(__u64 seen, __u64 fresh)
{
	return LIKELY(ticks_since(fresh, seen, HEARD_TIME_BITS, 1) < HEARD_TICKS) ? seen : 0;
}

/* A word's newest flow pushes no other out. The CPU could not foresee a branch for that. */
INLINE void note_heard(__u64 hash, __u64 now)
{
	__u64 *word = heard_word(hash), fresh = heard_now(hash, now);
	__u64 seen = if_recent(SHARED(*word), fresh);
	__s64 other = -((seen ^ fresh) & NEWEST_HEARD);

	OPAQUE(other);
	other >>= 63;
	OPAQUE(other);
	SHARED(*word) = (seen & ~HEARD_TIME_MASK) << (other & HEARD_TAG_BITS) | fresh;
}

INLINE bool was_just_heard(__u64 hash, __u64 now)
{
	__u64 fresh = heard_now(hash, now), seen = if_recent(SHARED(*heard_word(hash)), fresh);

	for (int i = 0; i < 3; i++, seen >>= HEARD_TAG_BITS)
		if (!((seen ^ fresh) & NEWEST_HEARD))
			return true;
	return false;
}
