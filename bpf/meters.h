/* Puts a packet to one limit, by its algorithm. */
#pragma once

#include "fixed_window.h"
#include "moments.h"
#include "queue.h"
#include "ranks.h"
#include "shared_bucket.h"
#include "shares.h"
#include "sliding_window.h"
#include "strain.h"

#define MAX_ATTEMPTS 4

/* The compiler makes a version of the functions below for each of two uses. */
enum metering {
	CHARGE = 1 << 0,  /* or else only ask */
	IN_LINE = 1 << 1, /* the limit is not intricate, and the packet is ranked only if need be */
};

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

/* In line, a packet is ranked only once the bucket is too full for the lowest tier. */
INLINE bool shared_has_room(struct xdp_md *ctx, struct cpu *cpu, const struct generation *gen,
			    const struct limit *limit, struct packet *p, const struct bucket *b,
			    struct terms *t, enum metering how)
{
	__u64 *refused_at;

	/* A free bucket, or a first visit. Forged subnets are thus spared a second cache miss. */
	if (UNLIKELY(!b->is_own) && (!b->debt || b->debt + t->cost == t->allowance))
		return true;
	if (UNLIKELY(!(refused_at = last_refusal(limit, b))))
		return true;
	if (!(how & IN_LINE) && is_overloaded(refused_at, p))
		p->flags |= MET_OVERLOAD;
	if (!(how & IN_LINE))
		note_strain(limit, b, p);
	if (UNLIKELY(fits(b->debt, t->cost, limit->floor)))
		return true;
	if (how & IN_LINE && !(p->flags & HAS_RANK))
		assign_tier(ctx, cpu, gen, p);
	t->allowance = allowance_of(limit, p, refused_at);
	if (!(how & IN_LINE) && p->flags & IS_OWED)
		t->allowance += limit->overdraft;
	if (UNLIKELY(b->debt + t->cost <= t->allowance))
		return true;
	if (may_use_reserve(limit, b, p)) {
		t->allowance = mark_of(limit, p->tier + 1);
		if (how & IN_LINE || (b->debt + t->cost <= t->allowance &&
				      reserve_has_room(limit, b, t->cost, how & CHARGE)))
			return true;
	}
	if (!(how & IN_LINE) && !(p->flags & IS_DRY))
		forgive_excess(limit, b);
	note_refusal(refused_at, p);
	if (how & IN_LINE)
		note_in_moment(moment_of(cpu, limit), limit, p);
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

INLINE enum answer meter_bucket(struct xdp_md *ctx, struct cpu *cpu, const struct generation *gen,
				const struct limit *limit, struct packet *p, enum metering how)
{
	bool intricate = !(how & IN_LINE) && limit->flags & IS_INTRICATE;
	struct bucket b;
	struct terms t;

	if (how & IN_LINE)
		b.clock = clock_of_moment(cpu, limit, p);
	else
		b.clock = intricate && limit->algorithm == FIXED_WINDOW
				  ? window_clock(limit, p->now)
				  : running_clock(limit, p->now);
	if (UNLIKELY(!find_bucket(limit, p, &b, !(how & IN_LINE))))
		return how & IN_LINE ? ANSWER_UNSURE : ANSWER_ROOM;
	if (how & IN_LINE && UNLIKELY(b.debt > limit->ceiling))
		return ANSWER_UNSURE;

	t.cost = cost_of(limit, p);
	t.allowance = how & IN_LINE ? limit->burst : own_allowance(limit, p);
	if (intricate && limit->flags & IS_FLEET)
		t.cost = cost_in_fleet(limit, p, t.cost);
	if (UNLIKELY(!b.is_own))
		t.allowance = inherit(gen, limit, p, b.hash, how & IN_LINE ? 0 : b.debt, &t.cost,
				      t.allowance, how & CHARGE);
	if (intricate && limit->algorithm == LEAKY_BUCKET)
		plan_wait(limit, &b, p, &t);

	if (limit->flags & IS_RANKED) {
		if (LIKELY(!shared_has_room(ctx, cpu, gen, limit, p, &b, &t, how)))
			return ANSWER_REFUSED;
		if (how & IN_LINE)
			return ANSWER_UNSURE;
	} else if (LIKELY(!fits(b.debt, t.cost, t.allowance))) {
		if (how & IN_LINE)
			return UNLIKELY(limit->flags & FEEDS_BANS) ? ANSWER_UNSURE : ANSWER_REFUSED;
		return own_refusal(limit, &b, p);
	}
	if (!(how & CHARGE) || (how & IN_LINE && (!(limit->flags & IS_ALONE) || p->flags & IS_DRY)))
		return how & IN_LINE ? ANSWER_UNSURE : ANSWER_ROOM;
	if (!(how & IN_LINE) && limit->batch)
		return charge_in_batches(gen, limit, &b, t.cost, t.allowance);
	return charge_bucket(limit, &b, t.cost, t.allowance);
}

INLINE enum answer meter_in_line(struct xdp_md *ctx, struct cpu *cpu, const struct generation *gen,
				 const struct limit *limit, struct packet *p)
{
	if (limit->flags & IS_RANKED && LIKELY(follows_refusal(moment_of(cpu, limit), limit, p))) {
		assign_tier(ctx, cpu, gen, p);
		if (LIKELY(stands_behind_refusal(moment_of(cpu, limit), p)))
			return ANSWER_REFUSED;
	}
	return meter_bucket(ctx, cpu, gen, limit, p, IN_LINE | CHARGE);
}

GLOBAL int meter_any_bucket(const struct generation *gen, const struct limit *limit,
			    struct packet *p, __u32 charge)
{
	if (!gen || !limit || !p)
		return ANSWER_ROOM;
	return meter_bucket(NULL, NULL, gen, limit, p, charge & CHARGE);
}

/* A new algorithm gets a header and a line here. docs/architecture.md lists the rest. */
INLINE enum answer meter_once(const struct generation *gen, const struct limit *limit,
			      struct packet *p, bool charge)
{
	if (UNLIKELY(limit->algorithm == SLIDING_WINDOW))
		return meter_sliding_window(gen, limit, p, charge);
	return meter_any_bucket(gen, limit, p, charge);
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
