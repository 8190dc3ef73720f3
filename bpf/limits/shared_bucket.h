/*
 * A token bucket that many sources share. Each packet may run the debt up only to its
 * own allowance, which leaves the rest of the burst to those with a lower score.
 *
 * A single bucket's line also holds a word with the time of its last refusal, whose low bits are
 * its slack. The lines of a hashed table are full, so such a word for each line follows them.
 */
#pragma once

#include "bucket.h"

enum shared_layout {
	REFUSED_AT_WORD = 1,
	SLACK_MASK = 0xffff,
	CALM_SLACK = (2 << ALLOWANCE_BITS) / 5,
};

INLINE __u64 *last_refusal(const struct limit *limit, const struct bucket *b)
{
	__u64 index;

	if (LIKELY(limit->flags & IS_SINGLE))
		return &b->line->words[REFUSED_AT_WORD];
	index = place_of(&limit->table, b->hash);
	OPAQUE(index);
	return word_at(limit->table.first + limit->table.places, index);
}

INLINE bool is_overloaded(__u64 refusal, const struct packet *p)
{
	return LIKELY(p->now < refusal + SECOND) && LIKELY(refusal);
}

/* The bands of lower priorities, and a part of the packet's own that falls with its score. */
INLINE __u64 share_of(const struct limit *limit, const struct packet *p)
{
	const struct band *band = &limit->bands[p->priority % PRIORITIES];

	return band->bottom + (__u32)band->height * limit->knee / (limit->knee + p->score);
}

/* Slack is added to every share in the lowest band. In calm, ordinary bursts have plenty. */
INLINE __u64 allowance_of(const struct limit *limit, const struct packet *p, __u64 refusal)
{
	const struct band *band = &limit->bands[p->priority % PRIORITIES];
	__u64 share = share_of(limit, p), slack = refusal & SLACK_MASK;

	if (!is_overloaded(refusal, p))
		slack = p->flags & HAS_GROWN ? 0 : CALM_SLACK;
	if (slack && !band->bottom)
		share = MIN(share + slack, band->height);
	return MAX(share * (limit->burst >> ALLOWANCE_BITS), limit->least);
}

/* A refusal is noted once a millisecond, so that CPUs that drop can share the line. */
INLINE bool is_noted(__u64 refusal, const struct packet *p)
{
	return p->now <= refusal + MILLISECOND;
}

/*
 * An overload keeps the slack that is in use when it begins, or nobody would have room until the
 * debt had fallen. It gives that up at an eighth of the rate, which only the flood pays for.
 */
GLOBAL int note_refusal(const struct limit *limit, const struct packet *p, __u64 *refused_at,
			__u64 debt)
{
	__u64 refusal, part;
	__s64 slack;

	if (!limit || !p || !refused_at || is_noted(refusal = SHARED(*refused_at), p))
		return 0;
	part = (limit->burst >> ALLOWANCE_BITS) ?: 1;
	if (is_overloaded(refusal, p))
		slack = (refusal & SLACK_MASK) - 1 -
			(scale(p->now - refusal, &limit->ticks_per_ns) << TAG_BITS) / 8 / part;
	else
		slack = debt / part - share_of(limit, p);
	SHARED(*refused_at) =
		(p->now & ~(__u64)SLACK_MASK) | (slack > 0 ? MIN(slack, CALM_SLACK) : 0);
	return 0;
}

/* Tokens that a CPU has taken in advance, under the generation with this serial number. */
struct advance {
	__u64 serial;
	__u64 amount;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, MAX_LIMITS);
	__type(key, __u32);
	__type(value, struct advance);
} advances SEC(".maps");

/*
 * At high rates CPUs would spend their time passing the bucket's line around,
 * so each takes a small batch at once. The burst was cut by as much.
 */
INLINE enum answer charge_in_batches(const struct generation *gen, const struct limit *limit,
				     const struct bucket *b, __u64 cost, __u64 allowance)
{
	__u32 key = limit->index;
	struct advance *advance = bpf_map_lookup_elem(&advances, &key);
	__u64 batch = b->debt + cost + limit->batch <= allowance ? limit->batch : 0;
	enum answer answer;

	if (!advance)
		return ANSWER_ROOM;
	if (advance->serial != gen->serial)
		*advance = (struct advance){ .serial = gen->serial };
	if (advance->amount >= cost) {
		advance->amount -= cost;
		return ANSWER_ROOM;
	}
	answer = charge_bucket(limit, b, cost + batch, allowance);
	if (answer == ANSWER_ROOM)
		advance->amount += batch;
	return answer;
}
