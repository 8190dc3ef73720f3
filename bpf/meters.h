/* Puts a packet to one limit, by its algorithm. */
#pragma once

#include "fixed_window.h"
#include "queue.h"
#include "ranks.h"
#include "shared_bucket.h"
#include "shares.h"
#include "sliding_window.h"

#define MAX_ATTEMPTS 4

INLINE enum answer bucket_refusal(const struct limit *limit, struct bucket *b,
				  const struct packet *p)
{
	if (p->flags & IS_DRY)
		return ANSWER_REFUSED;
	forgive_excess(limit, b);
	if (!(limit->flags & FEEDS_BANS))
		return ANSWER_REFUSED;
	read_bucket(limit, b, least_indebted(limit, b->line, b->clock));
	return b->debt ? ANSWER_CROWDED : ANSWER_REFUSED;
}

INLINE bool open_bucket(const struct limit *limit, const struct packet *p, struct bucket *b,
			__u64 *cost)
{
	*cost = cost_of(limit, p);
	if (limit->flags & IS_FLEET)
		*cost = cost_in_fleet(limit, p, *cost);
	return find_bucket(limit, limit->flags & IS_SINGLE ? 0 : bucket_hash(limit, p),
			   limit->algorithm == FIXED_WINDOW ? window_clock(limit, p->now)
							    : running_clock(limit, p->now),
			   b);
}

/* A bucket that keeps nothing back from its owner. */
GLOBAL int meter_bucket(const struct limit *limit, struct packet *p, struct verdict *v,
			__u32 charge)
{
	__u64 cost, allowance;
	struct bucket b;

	if (!limit || !p || !v || !open_bucket(limit, p, &b, &cost))
		return ANSWER_ROOM;
	note_newcomer(limit, &b, p);
	allowance = own_allowance(limit, p, is_own(&b));
	if (limit->algorithm == LEAKY_BUCKET) {
		/* Its burst is what may wait ahead, and its debt is how long that takes. */
		allowance += cost;
		v->delay = scale(b.debt >> TAG_BITS, &limit->ns_per_tick);
		v->queued = must_queue(limit, &b);
	}
	if (!fits(b.debt, cost, allowance))
		return bucket_refusal(limit, &b, p);
	return charge ? charge_bucket(limit, &b, cost, allowance) : ANSWER_ROOM;
}

/* A bucket with an allowance for each tier. */
GLOBAL int meter_shared_bucket(struct xdp_md *ctx, const struct limit *limit, struct packet *p,
			       __u32 charge)
{
	__u64 cost, allowance;
	struct bucket b;
	bool overloaded;

	if (!limit || !p || !open_bucket(limit, p, &b, &cost))
		return ANSWER_ROOM;
	note_newcomer(limit, &b, p);
	overloaded = is_overloaded(limit, &b, p);
	if (overloaded)
		p->flags |= MET_OVERLOAD;
	allowance = allowance_of(limit, p, overloaded);
	if (!fits(b.debt, cost, allowance) && promote(ctx, p))
		allowance = allowance_of(limit, p, overloaded);
	if (!fits(b.debt, cost, allowance)) {
		if (!(p->flags & IS_DRY)) {
			forgive_excess(limit, &b);
			note_refusal(limit, &b, p);
		}
		return ANSWER_REFUSED;
	}
	if (!charge)
		return ANSWER_ROOM;
	if (limit->batch)
		return charge_in_batches(limit, &b, cost, allowance);
	return charge_bucket(limit, &b, cost, allowance);
}

/* A new algorithm gets a header, a line here, and a row in the table in maps/algorithms.go. */
INLINE enum answer meter(struct xdp_md *ctx, const struct limit *limit, struct packet *p,
			 struct verdict *v, bool charge)
{
	if (limit->flags & IS_RANKED)
		return meter_shared_bucket(ctx, limit, p, charge);
	if (limit->algorithm == SLIDING_WINDOW)
		return meter_sliding_window(limit, p, charge);
	return meter_bucket(limit, p, v, charge);
}

/* For a packet that lost a race. */
GLOBAL int meter_again(struct xdp_md *ctx, const struct limit *limit, struct packet *p,
		       struct verdict *v)
{
	for (int i = 1; limit && i < MAX_ATTEMPTS; i++) {
		enum answer answer = meter(ctx, limit, p, v, true);

		if (answer != ANSWER_RACED)
			return answer;
	}
	return ANSWER_CROWDED;
}
