/*
 * Buckets. One is a single word: the time at which it will be full again,
 * above a tag that says whose it is. An idle bucket equals an absent one, so
 * nothing is ever collected, and a drop writes nothing.
 *
 * Time is kept in ticks, fractions of a token, on a clock that runs at the
 * limit's rate. So a debt keeps its meaning when the rate changes.
 */
#pragma once

#include "../common/cpu.h"

#define TAG_MASK ((1ULL << TAG_BITS) - 1)

enum answer {
	ANSWER_ROOM,
	ANSWER_REFUSED,
	ANSWER_CROWDED, /* refused, perhaps for the debts of other sources */
	ANSWER_UNSURE,	/* ask again: another source may have come first */
};

INLINE const struct address *mask_for(const struct limit *limit, const struct packet *p)
{
	return &limit->masks[p->flags & (IS_IPV6 | IS_OWN_SOURCE)];
}

/* The part of an address that picks the bucket. */
INLINE struct address bucket_key(const struct limit *limit, const struct packet *p)
{
	const struct address *mask = mask_for(limit, p);
	struct address a = p->from;

	if (UNLIKELY(limit->flags & BY_DESTINATION)) {
		a = limit->labels ? (struct address){ p->domain, 0 } : p->to;
		OPAQUE(a.lo); /* or the compiler would keep a pointer to it on the stack */
	}
	return (struct address){ a.hi & mask->hi, a.lo & mask->lo };
}

/* The top half picks the line, and the bottom half gives the tag and the favoured word. */
INLINE __u64 bucket_hash(const struct limit *limit, const struct packet *p)
{
	struct address key = bucket_key(limit, p);
	__u64 hash = mix(key.hi ^ limit->table.seed);

	return p->flags & IS_IPV6 && LIKELY(!limit->labels) ? mix(hash ^ key.lo) : hash;
}

INLINE __u64 tag_of(__u64 hash)
{
	return hash >> 16 & TAG_MASK;
}

INLINE __u64 running_clock(const struct limit *limit, __u64 now)
{
	return (scale(now, &limit->ticks_per_ns) + limit->clock_offset) << TAG_BITS;
}

INLINE __u64 cost_of(const struct limit *limit, const struct packet *p)
{
	if (LIKELY(!(limit->flags & COUNTS_BYTES)))
		return limit->unit_cost;
	return MIN(p->length * limit->unit_cost, limit->max_cost);
}

struct bucket {
	struct line *line;
	__u64 *word;
	__u64 seen;
	__u64 hash;
	__u64 clock;
	__u64 debt;
	bool is_own;
};

/*
 * The 48-bit clock wraps, so an old timestamp can look like one far in the future. A
 * bucket that seems to owe much more than its burst is treated as full.
 */
INLINE __u64 debt_of(const struct limit *limit, __u64 word, __u64 clock)
{
	__u64 debt = (word & ~TAG_MASK) - clock;
	__s64 is_past = (__s64)(debt | (limit->horizon - debt)) >> 63;

	OPAQUE(is_past); /* or it becomes a branch, which the CPU cannot foresee */
	return UNLIKELY(!word) ? 0 : debt & ~is_past;
}

/* Returns the index of the least indebted bucket. */
GLOBAL int least_indebted(const struct limit *limit, const struct line *line, __u64 clock)
{
	__u64 least = -1ULL;

	if (!limit || !line)
		return 0;
	/* The index rides in the tag's place. */
	for (int i = 0; i < LINE_WORDS; i++) {
		__u64 ranked = debt_of(limit, SHARED(line->words[i]), clock) | i;

		if (ranked < least)
			least = ranked;
	}
	return least & TAG_MASK;
}

INLINE void read_word_of(const struct limit *limit, struct bucket *b, __u64 *word)
{
	b->word = word;
	b->seen = SHARED(*word);
	b->debt = debt_of(limit, b->seen, b->clock);
}

INLINE void read_bucket(const struct limit *limit, struct bucket *b, __u64 index)
{
	OPAQUE(index);
	read_word_of(limit, b, &b->line->words[index % LINE_WORDS]);
}

INLINE __u64 tag_at(const struct line *line, __u64 index)
{
	return SHARED(*(const __u16 *)&line->words[index]);
}

INLINE bool line_has_tag(const struct line *line, __u64 tag)
{
	OPAQUE(tag); /* or the compiler would cut it to 16 bits anew for each word */
#pragma unroll
	for (int i = 0; i < LINE_WORDS; i++)
		if (UNLIKELY(tag_at(line, i) == tag))
			return true;
	return false;
}

/* Mostly the tag is absent, which is quicker to find out with no index to keep. */
INLINE __u64 index_of_tag(const struct line *line, __u64 tag)
{
	if (!line_has_tag(line, tag))
		return LINE_WORDS;
#pragma unroll
	for (int i = 0; i < LINE_WORDS; i++)
		if (tag_at(line, i) == tag)
			return i;
	return LINE_WORDS;
}

/* Reads the word that the source's hash favours, which is mostly its own if it has one. */
INLINE bool find_favoured_bucket(const struct limit *limit, const struct packet *p,
				 struct bucket *b)
{
	if (limit->flags & IS_SINGLE) {
		b->line = &first_chunk()->lines[limit->table.first % CHUNK_LINES];
		b->hash = 0;
		b->is_own = true;
		read_word_of(limit, b, &b->line->words[0]);
		return true;
	}
	b->hash = bucket_hash(limit, p);
	if (UNLIKELY(!(b->line = hashed_line(&limit->table, b->hash))))
		return false;
	read_bucket(limit, b, b->hash >> 13);
	b->is_own = (__u16)b->seen == tag_of(b->hash);
	return true;
}

/* Looks through the rest of the line. */
INLINE bool find_own_bucket(const struct limit *limit, struct bucket *b)
{
	__u64 index = index_of_tag(b->line, tag_of(b->hash));

	if (index != LINE_WORDS)
		read_bucket(limit, b, index ^ limit->zero);
	return b->is_own = (__u16)b->seen == tag_of(b->hash);
}

/*
 * Finds the source's bucket, or the least indebted of its line, whose debt a
 * newcomer inherits. The least debt in a line never shrinks but by time, so a
 * source that is pushed out cannot come back to more credit than it had.
 */
INLINE bool find_bucket(const struct limit *limit, const struct packet *p, struct bucket *b)
{
	if (UNLIKELY(!find_favoured_bucket(limit, p, b)))
		return false;
	if (!b->is_own && !find_own_bucket(limit, b) && UNLIKELY(b->debt))
		read_bucket(limit, b, least_indebted(limit, b->line, b->clock));
	return true;
}

INLINE __u64 own_allowance(const struct limit *limit, const struct packet *p)
{
	return UNLIKELY(p->flags & IS_OWED) ? limit->burst + limit->overdraft : limit->burst;
}

/* An unused bucket takes any packet, or one bigger than the burst could never pass. */
INLINE bool fits(__u64 debt, __u64 cost, __u64 allowance)
{
	return debt + cost <= allowance || UNLIKELY(!debt);
}

INLINE enum answer charge_bucket(const struct limit *limit, const struct bucket *b, __u64 cost,
				 __u64 allowance)
{
	__u64 charged = (b->clock + b->debt + cost) | tag_of(b->hash);
	__u64 found = __sync_val_compare_and_swap(b->word, b->seen, charged);

	if (LIKELY(found == b->seen))
		return ANSWER_ROOM;
	if ((found & TAG_MASK) != tag_of(b->hash))
		return ANSWER_UNSURE;
	/*
	 * The bucket was just charged, so its time is current. An add, unlike a compare-
	 * and-swap, cannot fail however many CPUs contend.
	 */
	if (fits(debt_of(limit, __sync_fetch_and_add(b->word, cost), b->clock), cost, allowance))
		return ANSWER_ROOM;
	__sync_fetch_and_add(b->word, -cost);
	return ANSWER_REFUSED;
}

/* Takes back the charge for a packet that another limit has refused. */
GLOBAL int refund(const struct limit *limit, const struct packet *p)
{
	struct bucket b = {};

	if (limit && p && find_favoured_bucket(limit, p, &b) &&
	    (b.is_own || find_own_bucket(limit, &b)))
		__sync_fetch_and_add(b.word, -cost_of(limit, p));
	return 0;
}

/*
 * Cuts a debt that was run up under a larger burst. The command that lowers a burst does
 * that too, but it may be killed first, and no command runs when a fallback takes over.
 */
INLINE void forgive_excess(const struct limit *limit, const struct bucket *b)
{
	if (UNLIKELY(b->debt > limit->ceiling))
		__sync_val_compare_and_swap(b->word, b->seen,
					    (b->clock + limit->burst) | (b->seen & TAG_MASK));
}
