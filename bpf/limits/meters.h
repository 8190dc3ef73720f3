/* Puts a packet to one limit, by its algorithm. */
#pragma once

#include "fixed_window.h"
#include "queue.h"
#include "shared_bucket.h"
#include "shares.h"
#include "sliding_window.h"

#define MAX_ATTEMPTS 4

/* What a packet is charged, and how far it may run the debt up. */
struct terms {
	__u64 cost;
	__u64 allowance;
};

INLINE enum answer own_refusal(const struct limit *limit, struct bucket *b, const struct packet *p)
{
	if (UNLIKELY(p->flags & IS_DRY))
		return ANSWER_REFUSED;
	forgive_excess(limit, b);
	if (LIKELY(!(limit->flags & FEEDS_BANS)))
		return ANSWER_REFUSED;
	read_bucket(limit, b, least_indebted(limit, b->line, b->clock));
	return b->debt ? ANSWER_CROWDED : ANSWER_REFUSED;
}

INLINE bool shared_has_room(const struct limit *limit, struct packet *p, const struct bucket *b,
			    struct terms *t)
{
	__u64 *refused_at, refusal;

	/* A free bucket, or a first visit. Forged subnets are thus spared a second cache miss. */
	if (UNLIKELY(!b->is_own) && (!b->debt || b->debt + t->cost == t->allowance))
		return true;
	if (UNLIKELY(!(refused_at = last_refusal(limit, b))))
		return true;
	if (is_overloaded(refusal = SHARED(*refused_at), p))
		p->flags |= MET_OVERLOAD;
	t->allowance = allowance_of(limit, p, refusal);
	if (UNLIKELY(p->flags & IS_OWED))
		t->allowance += limit->overdraft;
	if (fits(b->debt, t->cost, t->allowance))
		return true;
	if (p->flags & IS_DRY)
		return false;
	forgive_excess(limit, b);
	note_refusal(limit, p, refused_at, b->debt);
	return false;
}

/* A leaky bucket's burst is what may wait ahead, and its debt is how long that takes. */
INLINE void plan_wait(const struct limit *limit, const struct bucket *b, struct packet *p,
		      struct terms *t)
{
	t->allowance += t->cost;
	p->delay = scale(b->debt >> TAG_BITS, &limit->ns_per_tick);
	p->flags = must_queue(limit, b) ? p->flags | MUST_QUEUE : p->flags & ~MUST_QUEUE;
}

/*
 * Says yes only where meter_bucket would refuse and leave everything as it is. That is nearly every
 * packet of a flood, which is thus spared a call. The limit is a plain token bucket.
 */
INLINE bool surely_refuses(const struct limit *limit, const struct packet *p)
{
	__u64 allowance = limit->burst, *refused_at, refusal;
	struct bucket b = { .clock = running_clock(limit, p->now) };

	if (UNLIKELY(!find_favoured_bucket(limit, p, &b)) ||
	    UNLIKELY(!b.is_own && !find_own_bucket(limit, &b)) || UNLIKELY(b.debt > limit->ceiling))
		return false;
	if (limit->flags & IS_RANKED) {
		if (UNLIKELY(!(refused_at = last_refusal(limit, &b))) ||
		    UNLIKELY(!is_noted(refusal = SHARED(*refused_at), p)))
			return false;
		allowance = allowance_of(limit, p, refusal);
	}
	return !fits(b.debt, cost_of(limit, p), allowance);
}

INLINE void apply_share(const struct limit *limit, const struct packet *p, struct terms *t)
{
	if (limit->algorithm == FIXED_WINDOW)
		t->allowance -= lent_to_fleet(limit, p, limit->burst >> TAG_BITS) << TAG_BITS;
	else
		t->cost = cost_in_fleet(limit, p, t->cost);
}

/* With only_plain it does nothing that refund cannot take back, and is unsure of the rest. */
INLINE enum answer use_bucket(const struct generation *gen, const struct limit *limit,
			      struct packet *p, bool charge, bool only_plain)
{
	__u8 algorithm = only_plain ? TOKEN_BUCKET : limit->algorithm;
	struct bucket b;
	struct terms t;

	if (only_plain && UNLIKELY(limit->flags & IS_INTRICATE))
		return ANSWER_UNSURE;
	b.clock = UNLIKELY(algorithm == FIXED_WINDOW) ? window_clock(limit, p->now)
						      : running_clock(limit, p->now);
	if (UNLIKELY(!find_bucket(limit, p, &b)))
		return ANSWER_ROOM;
	if (only_plain && UNLIKELY(!b.is_own && b.debt)) /* it would push another source out */
		return ANSWER_UNSURE;
	t.cost = cost_of(limit, p);
	t.allowance = own_allowance(limit, p);
	if (!only_plain && UNLIKELY(limit->flags & IS_FLEET))
		apply_share(limit, p, &t);
	if (!b.is_own)
		t.allowance = inherit(gen, limit, p, b.hash, b.debt, &t.cost, t.allowance, charge);
	if (UNLIKELY(algorithm == LEAKY_BUCKET))
		plan_wait(limit, &b, p, &t);

	if (limit->flags & IS_RANKED) {
		if (!shared_has_room(limit, p, &b, &t))
			return ANSWER_REFUSED;
	} else if (!fits(b.debt, t.cost, t.allowance)) {
		return only_plain ? ANSWER_UNSURE : own_refusal(limit, &b, p);
	}
	if (!charge)
		return ANSWER_ROOM;
	if (limit->batch)
		return charge_in_batches(gen, limit, &b, t.cost, t.allowance);
	return charge_bucket(limit, &b, t.cost, t.allowance);
}

GLOBAL int meter_bucket(const struct generation *gen, const struct limit *limit, struct packet *p,
			__u32 charge)
{
	return gen && limit && p ? use_bucket(gen, limit, p, charge, false) : ANSWER_ROOM;
}

/* A new algorithm gets a header and a line here. docs/architecture.md lists the rest. */
INLINE enum answer meter_once(const struct generation *gen, const struct limit *limit,
			      struct packet *p, bool charge)
{
	if (UNLIKELY(limit->algorithm == SLIDING_WINDOW))
		return meter_sliding_window(gen, limit, p, charge);
	return meter_bucket(gen, limit, p, charge);
}

INLINE enum answer meter(const struct generation *gen, const struct limit *limit, struct packet *p,
			 bool charge)
{
#pragma unroll
	for (int i = 0; i < MAX_ATTEMPTS; i++) {
		enum answer answer = meter_once(gen, limit, p, charge);

		if (LIKELY(answer != ANSWER_UNSURE))
			return answer;
	}
	return ANSWER_CROWDED;
}
