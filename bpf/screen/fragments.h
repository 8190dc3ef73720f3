/*
 * Only a datagram's first fragment has its ports. Its verdict is noted here, and
 * the later fragments follow it.
 */
#pragma once

#include "../common/budget.h"
#include "../common/generation.h"

enum fragment_layout {
	FRAGMENT_NOTE_BITS = 14,
};

#define FRAGMENT_LIFE_MS 2000
#define MOST_LATER_FRAGMENTS 128 /* 64 KiB at an MTU of 576 */

/* Enough for fragments that overtake their first, and too few for a flood that has none. */
#define LONE_FRAGMENTS_PER_SECOND 2000
#define LONE_FRAGMENTS_PER_SOURCE 200

struct fragment_note {
	__u32 check;
	__u32 time_ms;
	struct verdict verdict;
	__u8 left;
	__u8 rank;
	__u8 priority;
	__u16 score;
	__u32 flags;
};

struct fragment_notes {
	struct fragment_note of[1 << FRAGMENT_NOTE_BITS];
};

DIRECT_MAP(fragment_notes, struct fragment_notes)

INLINE __u64 datagram_hash(const struct packet *p)
{
	__u64 from = mix(mix(p->from.hi ^ root()->secret) + p->from.lo);

	return mix(mix(from + p->to.hi) + mix(p->to.lo) + p->fragment_id);
}

INLINE struct fragment_note *fragment_note_of(__u64 hash)
{
	return &fragment_notes()->of[hash >> (64 - FRAGMENT_NOTE_BITS)];
}

GLOBAL int note_first_fragment(const struct packet *p, const struct verdict *v)
{
	__u64 hash;

	if (!p || !v)
		return 0;
	hash = datagram_hash(p);
	*fragment_note_of(hash) = (struct fragment_note){
		.check = hash >> 16,
		.time_ms = p->now / MILLISECOND,
		.verdict = *v,
		.left = MOST_LATER_FRAGMENTS,
		.rank = p->rank,
		.priority = p->priority,
		.score = p->score,
		.flags = p->flags & (HAS_RANK | HAS_GROWN),
	};
	return 0;
}

/*
 * Gives a later fragment the verdict and the rank of its first, if that has come.
 * A datagram that was let in is let in whole, and its sender then pays for all of it.
 */
GLOBAL int follow_first_fragment(struct generation *gen, struct packet *p, struct verdict *v)
{
	struct fragment_note *note;
	__u64 hash;

	if (!gen || !p || !v)
		return false;
	note = fragment_note_of(hash = datagram_hash(p));
	if (note->check != (__u32)(hash >> 16) || !note->left ||
	    ticks_since(p->now / MILLISECOND, note->time_ms, 32, 1000) > FRAGMENT_LIFE_MS)
		return false;
	if (!(p->flags & IS_DRY) && note->verdict.fate != FATE_DROP)
		note->left--;
	*v = note->verdict;
	if (v->fate != FATE_DROP && !(p->flags & IS_TRIAL))
		p->now = bpf_ktime_get_ns(); /* its rule may need the exact time */
	p->priority = note->priority;
	p->rank = note->rank;
	p->score = note->score;
	p->flags |= IS_OWED | note->flags;
	return true;
}

GLOBAL int has_room_for_lone_fragment(const struct packet *p)
{
	__u64 hash;

	if (!p)
		return false;
	hash = mix(source_of(p) ^ root()->secret);
	return budget_has_room(&budgets()->lone_fragments, LONE_FRAGMENTS_PER_SECOND, SECOND,
			       p->now) &&
	       spend_budget(&budgets()->lone_fragments_by_source[hash >> (64 - HASHED_BUDGET_BITS)],
			    LONE_FRAGMENTS_PER_SOURCE, p) &&
	       spend_budget(&budgets()->lone_fragments, LONE_FRAGMENTS_PER_SECOND, p);
}
