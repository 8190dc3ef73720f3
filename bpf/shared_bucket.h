/*
 * A token bucket that many sources share. Each packet may run the debt up only to its
 * own allowance, which leaves the rest of the burst to those with a lower score.
 *
 * A single bucket's line also holds the time of its last refusal. The lines of a
 * hashed table are full, so a word for each line follows them with that time.
 */
#pragma once

#include "bucket.h"

enum shared_layout {
	REFUSED_AT_WORD = 1,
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

/* A refusal is noted once a millisecond, so that CPUs that drop can share the line. */
INLINE bool is_noted(const __u64 *refused_at, const struct packet *p)
{
	return p->now <= SHARED(*refused_at) + MILLISECOND;
}

INLINE void note_refusal(__u64 *refused_at, const struct packet *p)
{
	if (!is_noted(refused_at, p) && !(p->flags & IS_DRY))
		SHARED(*refused_at) = p->now;
}

INLINE bool is_overloaded(const __u64 *refused_at, const struct packet *p)
{
	__u64 time = SHARED(*refused_at);

	return LIKELY(p->now < time + SECOND) && LIKELY(time);
}

/*
 * A packet has the bands of lower priorities, and a part of its own that falls with its score.
 * Until there is a sign of a flood, everyone has at least half of the burst.
 */
INLINE __u64 allowance_of(const struct limit *limit, const struct packet *p, bool overloaded)
{
	const struct band *band = &limit->bands[p->priority % PRIORITIES];
	__u64 share = band->bottom + (__u32)band->height * limit->knee / (limit->knee + p->score);
	__u64 least = overloaded || p->flags & HAS_GROWN ? limit->least
							 : MAX(limit->least, limit->burst / 2);

	return MAX(share * (limit->burst >> ALLOWANCE_BITS), least);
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
