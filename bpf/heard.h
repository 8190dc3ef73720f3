/*
 * The UDP flows that were lately let in. What the host then sends on one is an answer, and
 * not a question. Every datagram that passes is noted, so the table is small enough to stay
 * cached. It forgets 0.4% of the flows over the next 5,000, and 7% over 15,000.
 *
 * A word holds three tags, the newest lowest, under the time of the newest.
 */
#pragma once

#include "base.h"

#define HEARD_BITS 14
#define HEARD_TAG_BITS 17
#define HEARD_TAG_MASK ((1ULL << HEARD_TAG_BITS) - 1)
#define HEARD_TIME_SHIFT (3 * HEARD_TAG_BITS)
#define HEARD_TICK (1ULL << HEARD_TIME_SHIFT)
#define HEARD_TICK_SHIFT 27 /* 134 ms */
#define HEARD_TICKS 7

struct heard {
	__u64 words[1 << HEARD_BITS];
};

DIRECT_MAP(heard, struct heard)

INLINE __u64 *heard_word(__u64 hash)
{
	return &heard()->words[hash >> (64 - HEARD_BITS)];
}

INLINE __u64 heard_tag(__u64 hash)
{
	return hash >> 32 & HEARD_TAG_MASK;
}

INLINE __u64 heard_time(__u64 now)
{
	return now >> HEARD_TICK_SHIFT << HEARD_TIME_SHIFT;
}

/* The word, unless it is over a second old. Another CPU's clock may be a tick ahead. */
INLINE __u64 recent_word(__u64 hash, __u64 now)
{
	__u64 seen = SHARED(*heard_word(hash));

	return LIKELY(heard_time(now) + 2 * HEARD_TICK - seen <= (HEARD_TICKS + 2) * HEARD_TICK)
		       ? seen
		       : 0;
}

/* A word's newest flow pushes no other out. The CPU could not foresee a branch for that. */
INLINE void note_heard(__u64 hash, __u64 now)
{
	__u64 seen = recent_word(hash, now), tag = heard_tag(hash);
	__s64 if_other = -(__s64)((seen & HEARD_TAG_MASK) ^ tag) >> 63;

	OPAQUE(if_other);
	seen <<= HEARD_TAG_BITS & if_other;
	SHARED(*heard_word(hash)) = heard_time(now) | seen % HEARD_TICK | tag;
}

INLINE bool was_just_heard(__u64 hash, __u64 now)
{
	__u64 seen = recent_word(hash, now);

	for (int shift = 0; shift < HEARD_TIME_SHIFT; shift += HEARD_TAG_BITS)
		if ((seen >> shift & HEARD_TAG_MASK) == heard_tag(hash))
			return true;
	return false;
}
