/*
 * A token bucket that many sources share. Each tier may run the debt up only
 * to its own allowance, which leaves the rest of the burst to those above it.
 *
 * A single bucket's line also holds its strain and the time of its last refusal. The lines of a
 * hashed table are full, so a word for each line follows them with that time.
 */
#pragma once

#include "bucket.h"

enum shared_layout {
	REFUSED_AT_WORD = 1,
	STRAIN_WORD = 2,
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

/* Written once a millisecond, so that CPUs that drop can share the line. */
INLINE void note_refusal(__u64 *refused_at, const struct packet *p)
{
	if (UNLIKELY(p->now > SHARED(*refused_at) + MILLISECOND) && !(p->flags & IS_DRY))
		SHARED(*refused_at) = p->now;
}

INLINE bool is_overloaded(const __u64 *refused_at, const struct packet *p)
{
	__u64 time = SHARED(*refused_at);

	return LIKELY(p->now < time + SECOND) && LIKELY(time);
}

/* The most that a tier may owe. */
INLINE __u64 mark_of(const struct limit *limit, __u64 tier)
{
	OPAQUE(tier);
	return tier < TIERS ? limit->allowances[tier] * (limit->burst >> ALLOWANCE_BITS)
			    : limit->burst;
}

/*
 * Until an overload, strangers all have the same room. Among known sources depth always
 * counts, or bots' bursts would run the debt past every client's mark at a flood's onset.
 */
INLINE __u64 allowance_of(const struct limit *limit, const struct packet *p,
			  const __u64 *refused_at)
{
	__u64 tier = p->tier, share;

	OPAQUE(tier);
	if (UNLIKELY(tier >= TIERS))
		return limit->burst;
	share = limit->allowances[tier];
	if (is_overloaded(refused_at, p) || p->rank == RANK_KNOWN)
		share -= limit->span * p->depth >> 8;
	share *= limit->burst >> ALLOWANCE_BITS;
	return LIKELY(share > limit->least) ? share : limit->least;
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
