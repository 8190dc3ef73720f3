/*
 * A token bucket that many sources share. Each tier may run the debt up only
 * to its own allowance, which leaves the rest of the burst to those above it.
 *
 * A single bucket's line also holds the time of its last refusal, and a line
 * for each CPU follows, with the tokens that the CPU has taken in advance.
 * Subnets' lines are full, so a word for each line follows them with that time.
 */
#pragma once

#include "bucket.h"

enum shared_layout {
	REFUSED_AT_WORD = 1,
	LINES_PER_CPU = 8, /* apart, since a CPU fetches the neighbours of a line too */
};

INLINE __u64 *last_refusal(const struct limit *limit, const struct bucket *b,
			   const struct packet *p)
{
	struct line *times;
	__u64 index;

	if (limit->flags & IS_SINGLE)
		return &b->line->words[REFUSED_AT_WORD];
	index = line_index(&limit->table, bucket_hash(limit, p));
	times = line_at(limit->table.slot, limit->table.lines + index / LINE_WORDS);
	if (!times)
		return NULL;
	OPAQUE(index); /* or the sum is made before the test, which the verifier refuses */
	return &times->words[index % LINE_WORDS];
}

INLINE bool is_overloaded(const struct limit *limit, const struct bucket *b, const struct packet *p)
{
	__u64 *word, refused_at;

	/* Spares the forged subnets of a flood a second visit to memory. */
	if (!is_own(b) && !b->debt)
		return false;
	word = last_refusal(limit, b, p);
	refused_at = word ? SHARED(*word) : 0;
	return refused_at && p->now < refused_at + SECOND;
}

/* Written once a millisecond, so that CPUs that drop can share the line. */
INLINE void note_refusal(const struct limit *limit, const struct bucket *b, const struct packet *p)
{
	__u64 *word = last_refusal(limit, b, p);

	if (word && p->now > SHARED(*word) + MILLISECOND)
		SHARED(*word) = p->now;
}

/*
 * Under overload a token goes to whichever packet comes next, and a client
 * that sends at a steady pace could miss every time. Blurring the allowance
 * gives all packets of a tier the same chance.
 */
INLINE __u64 allowance_of(const struct limit *limit, const struct packet *p, bool overloaded)
{
	__u64 tier = p->tier, allowance;

	OPAQUE(tier);
	allowance = tier < TIERS ? limit->allowances[tier] : limit->burst;
	if (overloaded && allowance < limit->burst)
		allowance -= (mix(p->now ^ source_of(p)) >> 56) * (limit->dither >> 8);
	return allowance;
}

/*
 * At high rates CPUs would spend their time passing the bucket's line around,
 * so each takes a small batch at once. The burst was cut by as much.
 */
INLINE enum answer charge_in_batches(const struct limit *limit, const struct bucket *b, __u64 cost,
				     __u64 allowance)
{
	__u64 *advance =
		line_at(limit->table.slot, (1 + bpf_get_smp_processor_id()) * LINES_PER_CPU);
	__u64 batch = advance && b->debt + cost + limit->batch <= allowance ? limit->batch : 0;
	enum answer answer;

	if (advance && *advance >= cost) {
		*advance -= cost;
		return ANSWER_ROOM;
	}
	answer = charge_bucket(limit, b, cost + batch, allowance);
	if (advance && answer == ANSWER_ROOM)
		*advance += batch;
	return answer;
}
