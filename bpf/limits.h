/* Puts a packet to every limit that applies, and charges all of them or none. */
#pragma once

#include "bans.h"
#include "meters.h"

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
INLINE void apply_limits(struct xdp_md *ctx, const struct generation *gen, const struct rule *rule,
			 struct packet *p, struct verdict *v)
{
	__u64 count, uncharged;
	bool charges;

	charges = !(p->flags & IS_DRY);
	count = v->fate == FATE_PASS ? rule->limit_count : rule->enforced_count;
	uncharged = count - 1;
	if (!count)
		return;
	if (rule->flags & RULE_RANKED)
		assign_tier(&gen->ranks, p);

#pragma nounroll
	for (__u64 n = 0; n < MAX_RULE_LIMITS && n < count; n++) {
		if (!ask(ctx, gen, rule, n, p, v, charges && n == count - 1)) {
			uncharged = v->fate == FATE_DROP ? 0 : rule->enforced_count;
			break;
		}
	}
#pragma nounroll
	for (__u64 n = 0; charges && n < MAX_RULE_LIMITS && n < uncharged; n++)
		if (!ask(ctx, gen, rule, n, p, v, true) && v->fate == FATE_DROP)
			break;

	if (v->fate == FATE_PASS && rule->flags & RULE_RANKED && charges)
		note_admission(&gen->ranks, p);
	v->queued = v->queued && v->fate != FATE_DROP && rule->flags & RULE_QUEUES;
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
