/* Puts a packet to every limit that applies, and charges all of them or none. */
#pragma once

#include "bans.h"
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

/* A bucket with one allowance for everybody. */
GLOBAL int meter_bucket(const struct limit *limit, struct packet *p, struct verdict *v,
			__u32 charge)
{
	__u64 cost, allowance;
	struct bucket b;

	if (!limit || !p || !v || !open_bucket(limit, p, &b, &cost))
		return ANSWER_ROOM;
	note_newcomer(limit, &b, p);
	allowance = limit->burst;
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

GLOBAL int meter_shared_bucket(struct xdp_md *ctx, const struct limit *limit, struct packet *p,
			       __u32 charge)
{
	__u64 cost, allowance;
	struct bucket b;
	bool overloaded;

	if (!limit || !p || !open_bucket(limit, p, &b, &cost))
		return ANSWER_ROOM;
	note_newcomer(limit, &b, p);
	overloaded = is_overloaded(limit, &b, p->now);
	if (overloaded)
		p->flags |= MET_OVERLOAD;
	allowance = allowance_of(limit, p, overloaded);
	if (!fits(b.debt, cost, allowance) && promote(ctx, p))
		allowance = allowance_of(limit, p, overloaded);
	if (!fits(b.debt, cost, allowance)) {
		if (!(p->flags & IS_DRY)) {
			forgive_excess(limit, &b);
			note_refusal(limit, &b, p->now);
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

/* Asks the rule's nth limit, and records its refusal in v. */
INLINE bool ask(struct xdp_md *ctx, const struct generation *gen, const struct rule *rule, __u64 n,
		struct packet *p, struct verdict *v, bool charge)
{
	const struct limit *limit;
	enum answer answer;
	bool enforced = n < rule->enforced_count;
	__u16 index;

	OPAQUE(n);
	if (n >= MAX_RULE_LIMITS)
		return true;
	index = rule->limits[n];
	limit = limit_at(gen, index);
	answer = meter(ctx, limit, p, v, charge);
	if (UNLIKELY(answer == ANSWER_RACED))
		answer = meter_again(ctx, limit, p, v);
	if (answer == ANSWER_ROOM)
		return true;

	if (enforced || v->fate == FATE_PASS)
		v->limit = index + 1;
	refuse(v, limit->reason, enforced);
	if (limit->flags & FEEDS_BANS && answer == ANSWER_REFUSED &&
	    !(p->flags & (IS_ADMIN | IS_DRY)))
		strike(&rule->ban, p);
	return false;
}

/*
 * Limits are first asked without charge, except for the last, which can be
 * charged at once. A packet that observe mode would have dropped goes on to
 * use the limits that are enforced, and no others.
 */
GLOBAL int apply_limits(struct xdp_md *ctx, const struct generation *gen, const struct rule *rule,
			struct packet *p, struct verdict *v)
{
	__u64 count, uncharged;
	bool wet;

	if (!gen || !rule || !p || !v)
		return 0;
	wet = !(p->flags & IS_DRY);
	count = v->fate == FATE_PASS ? rule->limit_count : rule->enforced_count;
	uncharged = count - 1;
	if (!count)
		return 0;
	if (rule->flags & RULE_RANKED)
		assign_tier(&gen->ranks, p);

#pragma nounroll
	for (__u64 n = 0; n < MAX_RULE_LIMITS && n < count; n++) {
		if (!ask(ctx, gen, rule, n, p, v, wet && n == count - 1)) {
			uncharged = v->fate == FATE_DROP ? 0 : rule->enforced_count;
			break;
		}
	}
#pragma nounroll
	for (__u64 n = 0; wet && n < MAX_RULE_LIMITS && n < uncharged; n++)
		if (!ask(ctx, gen, rule, n, p, v, true) && v->fate == FATE_DROP)
			break;

	if (v->fate == FATE_PASS && rule->flags & RULE_RANKED && wet)
		note_admission(&gen->ranks, p);
	v->queued = v->queued && v->fate != FATE_DROP && rule->flags & RULE_QUEUES;
	return 0;
}

/* A lone per-source token bucket, the commonest limit, without a call. */
INLINE enum answer meter_plain_bucket(const struct limit *limit, struct packet *p, __u64 clock)
{
	struct bucket b;
	__u64 cost;

	if (UNLIKELY(!find_bucket(limit, bucket_hash(limit, p), clock, &b)))
		return ANSWER_RACED; /* with a commit, which took the table away */
	note_newcomer(limit, &b, p);
	cost = cost_of(limit, p);
	if (fits(b.debt, cost, limit->burst))
		return charge_bucket(limit, &b, cost, limit->burst);
	forgive_excess(limit, &b);
	return ANSWER_REFUSED;
}

/* Returns false if it lost a race, and apply_limits must settle it. */
INLINE bool apply_plain_limit(const struct generation *gen, const struct rule *rule,
			      struct packet *p, struct verdict *v)
{
	const struct limit *limit = limit_at(gen, rule->limits[0]);
	enum answer answer = meter_plain_bucket(limit, p, running_clock(limit, p->now));

	if (answer == ANSWER_REFUSED) {
		v->limit = rule->limits[0] + 1;
		refuse(v, REASON_SOURCE, rule->flags & RULE_ENFORCED);
	}
	return answer != ANSWER_RACED;
}
