/*
 * First tries. A real client sends again, and a randomly forged address hardly ever does. So
 * a source gets a memory only at its second packet. The first is noted here, in a table that
 * holds 99% of them for a second of a million packets, and half for five.
 *
 * A word holds four tags, the newest lowest, under the time of the newest. A new
 * tag shifts the oldest out.
 */
#pragma once

#include "../common/generation.h"

enum retry_layout {
	RETRY_WORDS = 10 << 17, /* 10 MiB */
	RETRY_TAG_BITS = 13,
	RETRY_TICK_SHIFT = 24,	 /* 17 ms */
	LATEST_RETRY_MS = 11500, /* a resolver with two servers comes back after ten seconds */
	USUAL_RETRY_MS = 1000,
	NEVER_SEEN = 0xffffffff,
};

#define RETRY_TAG_MASK ((1ULL << RETRY_TAG_BITS) - 1)
#define RETRY_TIME_SHIFT (4 * RETRY_TAG_BITS)
#define RETRY_TAGS ((1ULL << RETRY_TIME_SHIFT) - 1)
#define RETRY_LANES (RETRY_TAGS / RETRY_TAG_MASK) /* the lowest bit of each tag */

struct retries {
	__u64 words[RETRY_WORDS];
};

DIRECT_MAP(retries, struct retries)

INLINE __u64 *retry_word(__u64 hash)
{
	__u64 index = (hash >> 32) * RETRY_WORDS >> 32;

	OPAQUE(index);
	return &retries()->words[LIKELY(index < RETRY_WORDS) ? index : 0];
}

/*
 * Returns how many milliseconds ago the hash was noted, which is a guess for any but a word's
 * newest. If that was not within_ms, it returns NEVER_SEEN, and may note the hash now.
 */
INLINE __u32 sight(__u64 hash, __u64 now, __u32 within_ms, bool note)
{
	__u64 *word = retry_word(hash), seen = SHARED(*word);
	__u64 tag = (hash >> 16 & RETRY_TAG_MASK) ?: 1, tick = now >> RETRY_TICK_SHIFT;
	__u64 age_ms = 17 * ticks_since(tick, seen >> RETRY_TIME_SHIFT, 64 - RETRY_TIME_SHIFT, 1);
	__u64 differences = seen ^ tag * RETRY_LANES;

	if (age_ms > LATEST_RETRY_MS)
		seen = 0;
	else if (UNLIKELY((differences - RETRY_LANES) & ~differences &
			  RETRY_LANES << (RETRY_TAG_BITS - 1)) &&
		 age_ms <= within_ms)
		return differences & RETRY_TAG_MASK ? MAX(age_ms, USUAL_RETRY_MS) : age_ms;
	if (note)
		SHARED(*word) =
			tick << RETRY_TIME_SHIFT | (seen << RETRY_TAG_BITS & RETRY_TAGS) | tag;
	return NEVER_SEEN;
}
