/*
 * A sliding window keeps, for each source, a running total and a mark for each
 * slice: the total when that slice began. What the window holds is the total
 * less the mark of its oldest slice in use, which a bit set finds in one step,
 * however many slices there are or have gone by.
 *
 * The table begins with lines of heads, each a source's latest slice above its
 * tag. An entry for each head follows.
 */
#pragma once

#include "newcomers.h"
#include "shares.h"

enum sliding_layout {
	ENTRY_HEADER_WORDS = 3
};

/* The marks follow, packed, modulo 2^mark_bits. */
struct entry {
	__u64 total;
	__u64 floor;  /* the oldest mark, as of the head's slice */
	__u64 in_use; /* the lowest bit is the oldest slice */
};

struct window {
	__u32 table;
	__u64 entry_word;
	__u64 slice;
};

/* Counted from beyond a whole window, so that an empty head has expired. */
INLINE __u64 slice_at(const struct limit *limit, __u64 now)
{
	__u64 time = now + limit->unix_offset, period = limit->period;

	return (time / period + 1) * limit->slices + time % period * limit->slices / period;
}

/* How many slices a head is behind. One ahead is another CPU's, unless the date was set back. */
INLINE __u64 slices_behind(const struct limit *limit, __u64 head, __u64 slice)
{
	__u64 latest = head >> TAG_BITS;

	if (latest <= slice)
		return slice - latest;
	return latest - slice <= limit->horizon ? 0 : limit->slices;
}

/* The index of the source's head, or else of the one that has been idle longest. */
GLOBAL int find_head(const struct line *heads, __u64 tag)
{
	__u64 oldest = -1ULL;

	for (int i = 0; heads && i < LINE_WORDS; i++) {
		__u64 head = SHARED(heads->words[i]);

		if ((head & TAG_MASK) == tag)
			return i;
		if (((head & ~TAG_MASK) | i) < oldest)
			oldest = (head & ~TAG_MASK) | i;
	}
	return oldest % LINE_WORDS;
}

INLINE __u64 mark_mask(const struct limit *limit)
{
	return -1ULL >> (64 - limit->mark_bits);
}

INLINE __u64 *mark_word(const struct limit *limit, const struct window *w, __u64 slice,
			__u64 *shift)
{
	__u64 bit = slice % limit->slices * limit->mark_bits;

	*shift = bit % 64;
	return word_at(w->table, w->entry_word + ENTRY_HEADER_WORDS + bit / 64);
}

INLINE __u64 floor_of(const struct limit *limit, const struct window *w, __u64 in_use, __u64 total)
{
	__u64 shift, *word;

	if (!in_use || !(word = mark_word(limit, w, w->slice + 1 + lowest_bit(in_use), &shift)))
		return total;
	return total - ((total - (SHARED(*word) >> shift)) & mark_mask(limit));
}

/* Only the CPU that moved the head does this. Until it has, others see the stricter floor. */
INLINE void open_slice(const struct limit *limit, const struct window *w, struct entry *e,
		       const struct entry *next)
{
	__u64 shift, *word = mark_word(limit, w, w->slice, &shift), mask = mark_mask(limit);

	if (word)
		SHARED(*word) = (*word & ~(mask << shift)) | (next->total & mask) << shift;
	SHARED(e->in_use) = next->in_use | 1ULL << (limit->slices - 1);
	SHARED(e->floor) = next->floor;
}

INLINE enum answer window_refusal(const struct limit *limit, const struct line *heads, __u64 slice)
{
	if (!(limit->flags & FEEDS_BANS))
		return ANSWER_REFUSED;
	for (int i = 0; i < LINE_WORDS; i++)
		if ((SHARED(heads->words[i]) >> TAG_BITS) + limit->slices <= slice)
			return ANSWER_REFUSED;
	return ANSWER_CROWDED;
}

/* Copies an entry as it stands now, with the slices that have expired taken out. */
INLINE void read_entry(const struct limit *limit, const struct window *w, struct entry *e,
		       __u64 behind, struct entry *next)
{
	__u64 in_use;

	next->floor = SHARED(e->floor); /* first, so that it is not beyond the total */
	next->total = SHARED(e->total);
	in_use = SHARED(e->in_use);
	next->in_use = behind < limit->slices ? in_use >> behind : 0;
	if (behind && (!next->in_use || next->in_use << behind != in_use))
		next->floor = floor_of(limit, w, next->in_use, next->total);
}

/* Adds first and then looks, so that CPUs that charge at once cannot all see room. */
INLINE enum answer charge_window(struct entry *e, __u64 floor, __u64 cost, __u64 allowance)
{
	if (!cost || __sync_fetch_and_add(&e->total, cost) - floor + cost <= allowance)
		return ANSWER_ROOM;
	__sync_fetch_and_add(&e->total, -cost);
	return ANSWER_REFUSED;
}

GLOBAL int meter_sliding_window(const struct generation *gen, const struct limit *limit,
				struct packet *p, __u32 charge)
{
	__u64 hash, tag, index, way, seen, behind, cost, allowance, *head;
	struct entry *e, next;
	struct line *heads;
	struct window w;

	if (!gen || !limit || !p)
		return ANSWER_ROOM;
	w.table = limit->table.first;
	hash = limit->flags & IS_SINGLE ? 0 : bucket_hash(limit, p);
	tag = tag_of(hash);
	index = place_of(&limit->table, hash);
	if (!(heads = line_at(w.table, index)))
		return ANSWER_ROOM;
	way = find_head(heads, tag) & (LINE_WORDS - 1);
	head = &heads->words[way];
	index = limit->table.places + (index * LINE_WORDS + way) * limit->entry_lines;
	if (!(e = line_at(w.table, index)))
		return ANSWER_ROOM;
	w.entry_word = index * LINE_WORDS;
	w.slice = slice_at(limit, p->now);

	seen = SHARED(*head);
	behind = slices_behind(limit, seen, w.slice);
	read_entry(limit, &w, e, behind, &next);

	cost = cost_of(limit, p);
	allowance = own_allowance(limit, p);
	if (UNLIKELY(limit->flags & IS_FLEET))
		allowance -= lent_to_fleet(limit, p, limit->burst);
	if ((seen & TAG_MASK) != tag)
		allowance = inherit(gen, limit, p, hash, next.total - next.floor, &cost, allowance,
				    charge);
	if (!fits(next.total - next.floor, cost, allowance))
		return window_refusal(limit, heads, w.slice);
	if (!charge)
		return ANSWER_ROOM;

	if (behind) {
		if (__sync_val_compare_and_swap(head, seen, w.slice << TAG_BITS | tag) == seen)
			open_slice(limit, &w, e, &next);
	} else if ((seen & TAG_MASK) != tag) {
		__sync_val_compare_and_swap(head, seen, (seen & ~TAG_MASK) | tag);
	}
	return charge_window(e, next.floor, cost, MAX(allowance, limit->burst));
}
