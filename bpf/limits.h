/*
 * Puts a packet to every limit that applies, and charges all of them or none.
 *
 * Under a flood one limit refuses nearly everything. So each rule remembers which
 * did so last, and asks that one first and in line. Only a packet that it has room
 * for goes on to the loops that ask the rest and charge them.
 */
#pragma once

#include "bans.h"
#include "cookies.h"
#include "holds.h"

INLINE void record_refusal(const struct rule *rule, const struct limit *limit, enum answer answer,
			   bool enforced, struct packet *p, struct verdict *v)
{
	if (enforced || v->fate == FATE_PASS)
		v->limit = limit->index + 1;
	refuse(v, limit->reason, enforced);
	if (UNLIKELY(limit->flags & FEEDS_BANS) && answer == ANSWER_REFUSED &&
	    can_be_banned(rule, p) && !(p->flags & IS_DRY))
		strike(rule, limit, p);
	if (enforced && limit->flags & IS_RANKED && may_get_cookie(p) && grant_cookie(p))
		v->reason = REASON_COOKIE;
}

/* Every CPU reads the rule, so it is written at most once a millisecond. */
INLINE void note_likeliest(struct rule *rule, const struct limit *limit, const struct packet *p)
{
	__u16 now = p->now >> 20;

	if (rule->likeliest == limit->index || rule->likeliest_at == now || p->flags & IS_DRY ||
	    limit->flags & IS_INTRICATE)
		return;
	rule->likeliest = limit->index;
	rule->likeliest_at = now;
}

enum step {
	STEP_CHARGES = 1 << 8, /* above the limit's place in the rule */
};

/* Asks one of the rule's limits, and records its refusal in v. */
GLOBAL int ask(struct xdp_md *ctx, struct generation *gen, struct packet *p, struct verdict *v,
	       __u64 step)
{
	__u64 n = step % STEP_CHARGES;
	const struct limit *limit;
	enum answer answer;
	struct rule *rule;

	OPAQUE(n);
	if (!gen || !p || !v || n >= MAX_RULE_LIMITS)
		return true;
	rule = rule_at(gen, v->rule);
	limit = limit_at(gen, rule->limits[n]);
	answer = meter(ctx, gen, limit, p, step & STEP_CHARGES);
	if (answer == ANSWER_ROOM)
		return true;
	record_refusal(rule, limit, answer, n < rule->enforced_count, p, v);
	if (n < rule->enforced_count)
		note_likeliest(rule, limit, p);
	return false;
}

/* Returns false if the packet is dropped. */
INLINE bool ask_holds(struct xdp_md *ctx, const struct generation *gen, struct packet *p,
		      struct verdict *v, bool charge)
{
	if (holds_have_room(ctx, gen, p, charge) ||
	    !refuse(v, REASON_CAPACITY, gen->features & HOST_ENFORCED))
		return true;
	if (may_get_cookie(p) && grant_cookie(p))
		v->reason = REASON_COOKIE;
	return false;
}

/*
 * Limits are first asked without charge, except for the last, which can be
 * charged at once. A packet that observe mode would have dropped goes on to
 * use the limits that are enforced, and no others.
 */
GLOBAL int ask_all(struct xdp_md *ctx, struct generation *gen, struct packet *p, struct verdict *v)
{
	__u64 count, uncharged, charges;
	const struct rule *rule;

	if (!gen || !p || !v)
		return 0;
	rule = rule_at(gen, v->rule);
	charges = p->flags & IS_DRY ? 0 : STEP_CHARGES;
	count = v->fate == FATE_PASS ? rule->limit_count : rule->enforced_count;
	uncharged = count ? count - 1 : 0;
#pragma nounroll
	for (__u64 n = 0; n < MAX_RULE_LIMITS && n < count; n++) {
		if (!ask(ctx, gen, p, v, n == count - 1 ? n | charges : n)) {
			uncharged = v->fate == FATE_DROP ? 0 : rule->enforced_count;
			break;
		}
	}
#pragma nounroll
	for (__u64 n = 0; charges && n < MAX_RULE_LIMITS && n < uncharged; n++)
		if (!ask(ctx, gen, p, v, n | STEP_CHARGES) && v->fate == FATE_DROP)
			break;
	return 0;
}

GLOBAL int admit(struct xdp_md *ctx, struct generation *gen, struct packet *p, struct verdict *v)
{
	const struct rule *rule;
	bool held;

	if (!gen || !p || !v)
		return 0;
	rule = rule_at(gen, v->rule);
	held = holds_hold(gen, p);
	if (held && !ask_holds(ctx, gen, p, v, false))
		return 0;
	ask_all(ctx, gen, p, v);
	if (v->fate == FATE_DROP)
		return 0;
	if (held && !(p->flags & IS_DRY) &&
	    (v->fate == FATE_PASS || gen->features & HOST_ENFORCED) &&
	    !ask_holds(ctx, gen, p, v, true))
		return 0;
	/* An observed packet that has used an enforced bucket counts like any other. */
	if (rule->flags & (v->fate == FATE_PASS ? RULE_RANKED : RULE_ENFORCES_RANKS))
		note_admission(ctx, gen, p);
	if (!(rule->flags & RULE_QUEUES))
		p->flags &= ~MUST_QUEUE;
	return 0;
}

INLINE void apply_limits(struct xdp_md *ctx, struct generation *gen, const struct rule *rule,
			 struct packet *p, struct verdict *v)
{
	__u64 likeliest = SHARED(rule->likeliest);

	OPAQUE(likeliest);
	if (LIKELY(likeliest < MAX_LIMITS)) {
		const struct limit *limit = &gen->limits[likeliest];
		enum answer answer = meter_bucket(ctx, gen, limit, p, IN_LINE);

		if (LIKELY(answer != ANSWER_ROOM))
			return record_refusal(rule, limit, answer, true, p, v);
	}
	admit(ctx, gen, p, v);
}
