/*
 * The UDP flows that were lately let in. What the host then sends on one is an answer, and
 * not a question. Every datagram that passes is noted, so the table is small enough to stay
 * cached. With two notes to a word, it forgets one in 500 over the next thousand flows.
 */
#pragma once

#include "base.h"

#define HEARD_BITS 14
#define HEARD_TICK_SHIFT 26 /* 67 ms */
#define HEARD_TICKS 16

/* A note is a time above 16 bits of a flow's hash. The newer one is the word's low half. */
struct heard {
	__u64 words[1 << HEARD_BITS];
};

DIRECT_MAP(heard, struct heard)

INLINE __u64 *heard_word(__u64 hash)
{
	return &heard()->words[hash >> (64 - HEARD_BITS)];
}

INLINE __u32 heard_note(__u64 hash, __u64 now)
{
	return now >> HEARD_TICK_SHIFT << 16 | (__u16)(hash >> 32);
}

/* A flow that was the word's last pushes no other out. The CPU could not foresee a branch for that.
 */
INLINE void note_heard(__u64 hash, __u64 now)
{
	__u64 *word = heard_word(hash), seen = SHARED(*word), note = heard_note(hash, now);
	__u64 is_other_flow = ((__u64)(__u16)(seen ^ note) + 0xffff) >> 16;

	SHARED(*word) = seen << 32 * is_other_flow >> 32 << 32 | note;
}

/* Counts from a tick earlier, since another CPU's clock may be ahead. */
INLINE bool is_recent(__u32 note, __u32 fresh)
{
	return (__u16)note == (__u16)fresh &&
	       (__u16)((fresh >> 16) - (note >> 16) + 1) <= HEARD_TICKS;
}

INLINE bool heard_within_a_second(__u64 hash, __u64 now)
{
	__u64 seen = SHARED(*heard_word(hash));

	return is_recent(seen, heard_note(hash, now)) ||
	       is_recent(seen >> 32, heard_note(hash, now));
}
