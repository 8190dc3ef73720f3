/*
 * Puts a packet to every limit that applies, and charges all of them or none.
 *
 * Under a flood one limit refuses nearly everything. So each rule remembers which
 * did so lately, and asks that one first and in line. Only a packet that it has room
 * for goes on to the loop that charges them all.
 */
#pragma once

#include "../finish/cookies.h"
#include "../ranking/ranks.h"
#include "../rules/bans.h"
#include "holds.h"

#define FIRST_HOLD (MAX_LIMITS + 1) /* as a rule's likeliest */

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

	if (UNLIKELY(rule->likeliest != MAX_LIMITS) &&
	    (rule->limit_count > 1 || rule->flags & RULE_RANKED) &&
	    (__u16)((p->now >> 20) - rule->likeliest_at) > remembered_ms)
		note_likeliest(rule, MAX_LIMITS, p);
}

/* Asks the rule's nth limit, and records its refusal in v. */
INLINE enum answer ask(const struct generation *gen, struct rule *rule, __u64 n, struct packet *p,
		       struct verdict *v, enum charging charging)
{
	const struct limit *limit = limit_at(gen, rule->limits[n]);
	enum answer answer;

	if (UNLIKELY(limit->labels) && !pick_domain(p, limit->labels))
		return ANSWER_UNCHARGED;
	answer = meter(gen, limit, p, charging);
	if (LIKELY(has_room(answer)))
		return answer;
	record_refusal(limit, n < rule->enforced_count, p, v);
	if (n < rule->enforced_count && !(limit->flags & IS_INTRICATE))
		note_likeliest(rule, limit->index, p);
	if (limit->flags & FEEDS_BANS && answer == ANSWER_REFUSED && can_be_banned(rule, p) &&
	    !(p->flags & IS_DRY))
		strike(rule, limit, p);
	return answer;
}

/* Each set has a bit for some of the rule's limits. */
GLOBAL int settle_charges(struct generation *gen, struct packet *p, struct verdict *v,
			  __u64 to_charge, __u64 to_refund)
{
	struct rule *rule;

	if (!gen || !p || !v || p->flags & IS_DRY)
		return 0;
	rule = rule_at(gen, v->rule);
#pragma nounroll
	for (__u64 n = 0; n < MAX_RULE_LIMITS && (to_charge | to_refund) >> n; n++) {
		if (to_refund >> n & 1)
			refund(limit_at(gen, rule->limits[n]), p);
		else if (to_charge >> n & 1 && !has_room(ask(gen, rule, n, p, v, CHARGE)) &&
			 v->fate == FATE_DROP)
			break;
	}
	return 0;
}

/*
 * Nearly every packet that comes here passes. So a limit is charged at once if that can be taken
 * back, and otherwise once the rest have room. A packet that observe mode would have dropped uses
 * the limits that are enforced, and no others.
 */
INLINE __u64 ask_all(struct generation *gen, struct rule *rule, struct packet *p, struct verdict *v)
{
	__u64 count = v->fate == FATE_PASS ? rule->limit_count : rule->enforced_count;
	__u64 uncharged = gen->zero;

#pragma nounroll
	for (__u64 n = 0; n < MAX_RULE_LIMITS && n < count; n++) {
		enum charging charging = n == count - 1 ? CHARGE : CHARGE_IF_REFUNDABLE;
		enum answer answer =
			ask(gen, rule, n, p, v, p->flags & IS_DRY ? ONLY_ASK : charging);

		if (UNLIKELY(!has_room(answer))) {
			__u64 used = v->fate == FATE_DROP ? 0 : (1 << rule->enforced_count) - 1;

			return (uncharged & used) | (~uncharged & ~used & ((1 << n) - 1)) << 32;
		}
		uncharged ^= (__u64)answer << n;
	}
	return uncharged;
}

GLOBAL __u64 ask_rule(struct generation *gen, struct packet *p, struct verdict *v)
{
	if (!gen || !p || !v)
		return 0;
	return ask_all(gen, rule_at(gen, v->rule), p, v);
}

/* Returns false if the packet is dropped. */
INLINE bool ask_holds(const struct generation *gen, struct rule *rule, struct packet *p,
		      struct verdict *v, enum charging charging)
{
	int place = refusing_hold(gen, p, charging);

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
	if (holds_hold(gen, p) && !ask_holds(gen, rule, p, v, ONLY_ASK))
		return;
	if (rule->limit_count) {
		__u64 unsettled = ask_rule(gen, p, v);

		if (UNLIKELY(unsettled))
			settle_charges(gen, p, v, (__u32)unsettled, unsettled >> 32);
		if (!(rule->flags & RULE_QUEUES))
			p->flags &= ~MUST_QUEUE;
	}
	if (v->fate == FATE_DROP || p->flags & IS_DRY)
		return;
	if (holds_hold(gen, p) && (v->fate == FATE_PASS || gen->features & HOST_ENFORCED) &&
	    !ask_holds(gen, rule, p, v, CHARGE))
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
		answer = meter_bucket(gen, limit, p, p->flags & IS_DRY ? ONLY_ASK : CHARGE);
	else
		answer = surely_refuses(limit, p) ? ANSWER_REFUSED : ANSWER_UNSURE;
	if (UNLIKELY(answer != ANSWER_REFUSED))
		return has_room(answer);
	record_refusal(limit, true, p, v);
	if (UNLIKELY(limit->index == HOLD_INDEX))
		count_hold_refusal(cpu, limit, p);
	return true;
}
