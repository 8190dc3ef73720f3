/*
 * Proof by retry. A real client whose packet was dropped sends again, and a
 * randomly forged address hardly ever does. So each stranger is noted, in a table
 * that holds 99% of them for a second of a million packets, and half for five.
 *
 * A word holds four tags, the newest lowest, under the time of the newest. A new
 * tag shifts the oldest out.
 */
#pragma once

#include "generation.h"

enum retry_layout {
	RETRY_WORDS = 10 << 17, /* 10 MiB */
};

#define RETRY_TAG_BITS 13
#define RETRY_TAG_MASK ((1ULL << RETRY_TAG_BITS) - 1)
#define RETRY_TIME_SHIFT (4 * RETRY_TAG_BITS)
#define RETRY_TAGS ((1ULL << RETRY_TIME_SHIFT) - 1)
#define RETRY_LANES (RETRY_TAGS / RETRY_TAG_MASK) /* the lowest bit of each tag */

/* In ticks of 17 ms. A copy sent at once is no retry; stub resolvers wait five seconds. */
#define RETRY_TICK_SHIFT 24
#define SOONEST_RETRY 2
#define LATEST_RETRY 330

struct retries {
	__u64 words[RETRY_WORDS];
};

DIRECT_MAP(retries, struct retries)

enum sighting {
	NOT_SEEN,
	JUST_SEEN,
	SEEN_BEFORE,
};

INLINE __u64 *retry_word(__u64 hash)
{
	__u64 index = (hash >> 32) * RETRY_WORDS >> 32;

	OPAQUE(index);
	return &retries()->words[LIKELY(index < RETRY_WORDS) ? index : 0];
}

/* Says whether the hash was noted lately. If it was not, and note is set, it now is. */
INLINE enum sighting sight(__u64 hash, __u64 now, bool note)
{
	__u64 *word = retry_word(hash), seen = SHARED(*word), tag = hash >> 16 & RETRY_TAG_MASK;
	__u64 time = now >> RETRY_TICK_SHIFT << RETRY_TIME_SHIFT;
	/* Counted from a tick earlier, since another CPU's clock may be ahead. */
	__u64 age = ((time - (seen & ~RETRY_TAGS)) >> RETRY_TIME_SHIFT) + 1;
	__u64 differences = seen ^ tag * RETRY_LANES;

	age &= -1ULL >> RETRY_TIME_SHIFT;
	if (age > LATEST_RETRY)
		seen = 0;
	else if (!(differences & RETRY_TAG_MASK))
		return age > SOONEST_RETRY ? SEEN_BEFORE : JUST_SEEN;
	else if ((differences - RETRY_LANES) & ~differences & RETRY_LANES << (RETRY_TAG_BITS - 1))
		return SEEN_BEFORE;
	if (note)
		SHARED(*word) = time | (seen << RETRY_TAG_BITS & RETRY_TAGS) | tag;
	return NOT_SEEN;
}
