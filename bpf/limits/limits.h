/*
 * Puts a packet to every limit that applies, and charges all of them or none.
 *
 * Under a flood one limit refuses nearly everything. So each rule remembers which
 * did so lately, and asks that one first and in line. Only a packet that it has room
 * for goes on to the loops that ask the rest and charge them. In calm nearly every
 * packet passes, so each limit is charged at once, and refunded if a later one refuses.
 */
#pragma once

#include "../finish/cookies.h"
#include "../ranking/ranks.h"
#include "../rules/bans.h"
#include "holds.h"

#define MOST_AHEAD 4 /* limits, since the verifier goes through the charging of each */

/* What a rule's likeliest may be, other than a limit's index. */
enum likeliest {
	NOTHING_REFUSES = MAX_LIMITS,
	FIRST_HOLD,
	ANOTHER_REFUSES = FIRST_HOLD + MAX_HOLDS, /* a limit that cannot be asked in line */
};

INLINE void record_refusal(const struct limit *limit, bool enforced, struct packet *p,
			   struct verdict *v)
{
	if (enforced || v->fate == FATE_PASS) {
		v->limit = limit->index + 1;
		p->flags = limit->flags & IS_RANKED ? p->flags & ~RANK_WAS_MOOT
						    : p->flags | RANK_WAS_MOOT;
	}
	refuse(v, limit->reason, enforced);
	if (p->flags & IS_SYN && enforced && limit->flags & IS_RANKED && may_get_cookie(p))
		p->flags |= WANTS_COOKIE;
}

/* Every CPU reads the rule, so it is written at most once a millisecond. */
INLINE void note_likeliest(struct rule *rule, __u16 index, const struct packet *p)
{
	__u16 now = p->now >> 20;

	if (rule->likeliest == index || rule->likeliest_at == now || p->flags & IS_DRY)
		return;
	rule->likeliest = index;
	rule->likeliest_at = now;
}

/* In calm, asking a limit first would be wasted. In a flood it is soon noted again. */
INLINE void forget_likeliest(struct rule *rule, const struct packet *p)
{
	const __u16 remembered_ms = 256;

	if (UNLIKELY(rule->likeliest != NOTHING_REFUSES) &&
	    (rule->limit_count > 1 || rule->flags & RULE_RANKED) &&
	    (__u16)((p->now >> 20) - rule->likeliest_at) > remembered_ms)
		note_likeliest(rule, NOTHING_REFUSES, p);
}

/* Asks the rule's nth limit, and records its refusal in v. */
INLINE bool ask(const struct generation *gen, struct rule *rule, __u64 n, struct packet *p,
		struct verdict *v, bool charge)
{
	const struct limit *limit;
	enum answer answer;

	OPAQUE(n);
	if (n >= MAX_RULE_LIMITS)
		return true;
	limit = limit_at(gen, rule->limits[n]);
	if (UNLIKELY(limit->flags & BY_DESTINATION) && limit->labels &&
	    !pick_domain(p, limit->labels))
		return true;
	answer = meter(gen, limit, p, charge);
	if (LIKELY(answer == ANSWER_ROOM))
		return true;
	record_refusal(limit, n < rule->enforced_count, p, v);
	if (n < rule->enforced_count && !(limit->flags & IS_INTRICATE))
		note_likeliest(rule, limit->index, p);
	if (limit->flags & FEEDS_BANS && answer == ANSWER_REFUSED && can_be_banned(rule, p) &&
	    !(p->flags & IS_DRY))
		strike(rule, limit, p);
	return false;
}

/* A packet that observe mode would have dropped uses the limits that are enforced, and no others.
 */
INLINE __u64 limits_to_use(const struct rule *rule, const struct verdict *v)
{
	if (LIKELY(v->fate == FATE_PASS))
		return rule->limit_count;
	return v->fate == FATE_DROP ? 0 : rule->enforced_count;
}

/*
 * Charges one limit after another, for as long as that can be taken back, and returns how many. It
 * does so only in calm, or every packet of a flood would write to buckets that all CPUs share.
 */
GLOBAL int charge_ahead(struct generation *gen, struct packet *p, const struct verdict *v)
{
	const struct rule *rule;
	__u64 n = 0, count;

	if (!gen || !p || !v || p->flags & IS_DRY)
		return 0;
	rule = rule_at(gen, v->rule);
	count = rule->likeliest == NOTHING_REFUSES ? limits_to_use(rule, v) : 0;
#pragma nounroll
	for (; n < MOST_AHEAD && n < count; n++)
		if (UNLIKELY(use_bucket(gen, limit_at(gen, rule->limits[n]), p, true, true) !=
			     ANSWER_ROOM))
			break;
	return n;
}

/*
 * Takes a bit for each limit that is charged already. The others are first asked without charge,
 * except for the last, which can be charged at once.
 */
INLINE void ask_all(const struct generation *gen, struct rule *rule, struct packet *p,
		    struct verdict *v, __u64 charged)
{
	__u64 count = limits_to_use(rule, v), uncharged = count ? count - 1 : 0;

#pragma nounroll
	for (__u64 n = 0; n < MAX_RULE_LIMITS && n < count; n++) {
		if (!(charged >> n & 1) &&
		    !ask(gen, rule, n, p, v, n == count - 1 && !(p->flags & IS_DRY))) {
			uncharged = limits_to_use(rule, v);
			break;
		}
	}
	if (p->flags & IS_DRY)
		return;
#pragma nounroll
	for (__u64 n = 0; n < MAX_RULE_LIMITS && n < uncharged; n++)
		if (!(charged >> n & 1) && !ask(gen, rule, n, p, v, true) && v->fate == FATE_DROP)
			break;
}

GLOBAL int refund_unused(struct generation *gen, const struct packet *p, const struct verdict *v,
			 __u64 charged)
{
	const struct rule *rule;

	if (!gen || !p || !v)
		return 0;
	rule = rule_at(gen, v->rule);
#pragma nounroll
	for (__u64 n = 0; n < MOST_AHEAD && n < charged; n++)
		if (n >= limits_to_use(rule, v))
			refund(limit_at(gen, rule->limits[n]), p);
	return 0;
}

GLOBAL int ask_rule(struct generation *gen, struct packet *p, struct verdict *v, __u64 charged)
{
	struct rule *rule;

	if (!gen || !p || !v)
		return 0;
	rule = rule_at(gen, v->rule);
	ask_all(gen, rule, p, v, (1ULL << charged) - 1);
	if (v->limit && rule->likeliest == NOTHING_REFUSES)
		note_likeliest(rule, ANOTHER_REFUSES, p);
	if (!(rule->flags & RULE_QUEUES))
		p->flags &= ~MUST_QUEUE;
	return 0;
}

/* Returns false if the packet is dropped. */
INLINE bool ask_holds(const struct generation *gen, struct rule *rule, struct packet *p,
		      struct verdict *v, bool charge)
{
	int place = refusing_hold(gen, p, charge);

	if (place == MAX_HOLDS || !refuse(v, REASON_CAPACITY, gen->features & HOST_ENFORCED))
		return true;
	note_likeliest(rule, FIRST_HOLD + place, p);
	p->flags &= ~RANK_WAS_MOOT;
	if (p->flags & IS_SYN && may_get_cookie(p))
		p->flags |= WANTS_COOKIE;
	return false;
}

/* The long way. Its steps follow each other rather than nest, which spares the stack. */
INLINE void admit(struct generation *gen, struct rule *rule, struct packet *p, struct verdict *v,
		  struct memory *m)
{
	__u32 charged;

	if (holds_hold(gen, p) && !ask_holds(gen, rule, p, v, false))
		return;
	if (rule->limit_count &&
	    UNLIKELY((charged = charge_ahead(gen, p, v)) < rule->limit_count)) {
		ask_rule(gen, p, v, charged);
		if (charged && v->fate != FATE_PASS)
			refund_unused(gen, p, v, charged);
	}
	if (v->fate == FATE_DROP || p->flags & IS_DRY)
		return;
	if (holds_hold(gen, p) && (v->fate == FATE_PASS || gen->features & HOST_ENFORCED) &&
	    !ask_holds(gen, rule, p, v, true))
		return;
	forget_likeliest(rule, p);
	/* An observed packet that has used an enforced bucket counts like any other. */
	if (rule->flags & (v->fate == FATE_PASS ? RULE_RANKED : RULE_ENFORCES_RANKS))
		note_admission(gen, p, m);
}

/* Returns whether that settled it: by a refusal, or by a charge to the only limit. */
INLINE bool ask_likeliest(struct cpu *cpu, struct generation *gen, const struct rule *rule,
			  struct packet *p, struct verdict *v)
{
	__u64 likeliest = SHARED(rule->likeliest);
	const struct limit *limit;
	enum answer answer;

	OPAQUE(likeliest);
	if (LIKELY(likeliest < MAX_LIMITS))
		limit = &gen->limits[likeliest];
	else if (!(limit = limit_of_hold(p, likeliest - FIRST_HOLD)))
		return false;
	OPAQUE(limit);
	if (UNLIKELY(limit->flags & FEEDS_BANS))
		return false;
	if (limit->flags & IS_ALONE)
		answer = meter_once(gen, limit, p, !(p->flags & IS_DRY));
	else
		answer = surely_refuses(limit, p) ? ANSWER_REFUSED : ANSWER_UNSURE;
	if (UNLIKELY(answer != ANSWER_REFUSED))
		return answer == ANSWER_ROOM;
	record_refusal(limit, true, p, v);
	if (UNLIKELY(limit->index == HOLD_INDEX))
		count_hold_refusal(cpu, limit, p);
	return true;
}
