//go:build ignore

/* The XDP program: parse once, decide, count. Every packet of every policy takes this path. */

#include "counters.h"
#include "exports.h"
#include "fragments.h"
#include "host_bans.h"
#include "lifelines.h"
#include "limits.h"
#include "outgoing.h"
#include "parse.h"
#include "queue.h"
#include "rules.h"
#include "samples.h"
#include "trial.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* What few rules do before their limits. Returns whether that drops the packet. */
INLINE bool rule_refuses(const struct generation *gen, const struct rule *rule, struct packet *p,
			 struct verdict *v)
{
	bool enforced = rule->flags & RULE_ENFORCED;

	if (rule->flags & RULE_DROPS && refuse(v, REASON_ACTION, enforced))
		return true;
	if (rule->flags & RULE_SHED && !(p->flags & IS_ADMIN) &&
	    refuse(v, REASON_SHED, gen->features & HOST_ENFORCED))
		return true;
	if (UNLIKELY(p->flags & IS_LATER_FRAGMENT) && gen->features & LIMITS_ANYTHING &&
	    !has_room_for_lone_fragment(p) &&
	    refuse(v, REASON_FRAGMENT, gen->features & HOST_ENFORCED))
		return true;
	if (UNLIKELY(rule->flags & RULE_NEEDS_EXACT_TIME) && !(p->flags & IS_TRIAL))
		p->now = bpf_ktime_get_ns();
	return false;
}

/* Returns whether the packet must take the long way, past all of the rule's limits. */
INLINE bool decide_by_rule(struct xdp_md *ctx, struct generation *gen, __u32 index,
			   struct packet *p, struct verdict *v)
{
	const __u32 unusual = RULE_DROPS | RULE_SHED | RULE_NEEDS_EXACT_TIME;
	const struct rule *rule = rule_at(gen, index);

	v->rule = index;
	v->row = rule->row;
	p->priority = rule->priority;
	pass(v, REASON_WITHIN);
	if (rule->flags & RULE_BANS && is_banned_from_rule(gen, rule, p) &&
	    refuse(v, REASON_RULE_BAN, rule->flags & RULE_ENFORCED))
		return false;
	if (UNLIKELY((rule->flags & unusual) | (p->flags & IS_LATER_FRAGMENT)) &&
	    rule_refuses(gen, rule, p, v))
		return false;
	return !ask_likeliest(ctx, gen, rule, p, v);
}

/* Returns whether the packet is a reply. */
INLINE bool find_belonging(struct xdp_md *ctx, struct cpu *cpu, const struct generation *gen,
			   struct packet *p)
{
	enum belonging belonging;
	__u64 hash;

	if (!may_belong(p))
		return false;
	belonging = belonging_of(ctx, p, hash = flow_hash(p));
	if (UNLIKELY(belonging == BELONGS_TO_PEERS))
		p->flags |= IS_ESTABLISHED | IS_PROVEN;
	else if (brings_cookie_back(p, hash))
		accept_cookie(cpu, gen, p);
	return belonging == BELONGS_TO_OURS;
}

INLINE bool settle(struct verdict *v, enum reason reason)
{
	pass(v, reason);
	return false;
}

/*
 * The order of decisions. A refusal that is only observed goes on, since a rule may
 * be enforced. Returns whether the packet has yet to meet its rule's limits.
 */
INLINE bool decide(struct xdp_md *ctx, struct cpu *cpu, struct generation *gen, struct packet *p,
		   struct verdict *v)
{
	enum parsed parsed = parse(ctx, p);
	__u32 number = 0, listed = 0, service;

	/* Hides the flags from the verifier, or it would check the rest once for each kind of
	 * frame. */
	p->flags ^= gen->zero;
	if (gen->features & USES_SOURCE_LISTS && LIKELY(p->flags & HAS_SOURCE)) {
		number = look_up(&gen->sources, &p->from, p->flags & IS_IPV6);
		listed = listing_flags(&gen->sources, number);
	}
	if (UNLIKELY(listed & LISTED_ALLOW))
		return settle(v, REASON_ALLOW);
	if (UNLIKELY(parsed != PARSED_IP)) {
		if (parsed == PARSED_NOT_IP)
			return settle(v, REASON_NOT_IP);
		if (refuse(v, REASON_MALFORMED, gen->features & HOST_ENFORCED))
			return false;
	}
	if (UNLIKELY(p->flags & IS_LATER_FRAGMENT) && follow_first_fragment(gen, p, v))
		return v->fate != FATE_DROP && v->row != ROW_BEFORE_RULES;

	service = service_flags(gen, p);
	if (UNLIKELY(service & MAY_BE_LIFELINE) && is_lifeline(gen, p, listed & LISTED_DENY))
		return settle(v, REASON_CONTROL);
	if (UNLIKELY(service & IS_ADMIN_PORT) && p->flags & IS_TCP)
		p->flags |= IS_ADMIN;
	if (UNLIKELY(listed & LISTED_DENY) && refuse(v, REASON_DENY, gen->features & HOST_ENFORCED))
		return false;
	if (UNLIKELY(is_banned(p)) && refuse(v, REASON_BAN, gen->features & HOST_ENFORCED))
		return false;
	if (UNLIKELY(find_belonging(ctx, cpu, gen, p)))
		return settle(v, REASON_REPLY);
	return decide_by_rule(ctx, gen,
			      gen->features & USES_CONDITIONS ? match_rule(ctx, gen, p, number) : 0,
			      p, v);
}

/* All that only some packets need once they have their verdict. */
GLOBAL int finish(struct xdp_md *ctx, struct cpu *cpu, const struct generation *gen,
		  struct packet *p, struct verdict *v)
{
	if (!cpu || !gen || !p || !v || !gen->serial) /* nothing is committed yet */
		return XDP_PASS;
	if (UNLIKELY(p->flags & MUST_QUEUE) && v->fate != FATE_DROP && !(p->flags & IS_TRIAL) &&
	    !join_queue(ctx, gen->tickets, p->now, p->delay))
		refuse(v, REASON_RULE, true);
	if (p->flags & WANTS_COOKIE && grant_cookie(p))
		v->reason = REASON_COOKIE;
	if (UNLIKELY(p->flags & IS_FIRST_FRAGMENT) && !(p->flags & IS_DRY))
		note_first_fragment(p, v);
	if (v->reason < FIRST_RULE_REASON) /* observed before the rules, and not dropped by one */
		v->row = ROW_BEFORE_RULES;
	if (UNLIKELY(p->flags & IS_TRIAL))
		end_trial(ctx, p, v);
	if (UNLIKELY(p->flags & IS_DRY))
		return v->fate == FATE_DROP ? XDP_DROP : XDP_PASS;

	count(cpu, p, v, v->fate);
	if (UNLIKELY(p->flags & IS_SAMPLED))
		send_sample(ctx, cpu, p, v);
	if (v->fate == FATE_DROP)
		return v->reason == REASON_COOKIE ? send_cookie(ctx, p) : XDP_DROP;
	note_passed(p);
	return XDP_PASS;
}

GLOBAL int tick(struct cpu *cpu)
{
	if (cpu && read_clock(cpu))
		steer_sampling(cpu);
	return 0;
}

SEC("xdp.frags")
int xdplimit(struct xdp_md *ctx)
{
	const __u32 needs_finishing =
		IS_TRIAL | IS_SAMPLED | IS_FIRST_FRAGMENT | WANTS_COOKIE | MUST_QUEUE;
	struct cpu *cpu = this_cpu();
	struct generation *gen;
	struct verdict v = {};
	struct packet p = {};
	struct trial *trial;

	if (UNLIKELY(!cpu))
		return XDP_PASS;
	if (clock_is_due(cpu))
		tick(cpu);
	p.now = cpu->now;
	if (UNLIKELY(trial = trial_of(ctx)))
		begin_trial(trial, &p);
	if (UNLIKELY(is_sampled(cpu)))
		p.flags |= IS_SAMPLED;
	gen = generation_at(p.now);
	p.flags ^= gen->zero;

	if (UNLIKELY(decide(ctx, cpu, gen, &p, &v)))
		admit(ctx, gen, rule_at(gen, v.rule), &p, &v);
	if (LIKELY(v.fate == FATE_DROP && !(p.flags & needs_finishing))) {
		count(cpu, &p, &v, FATE_DROP);
		return XDP_DROP;
	}
	if (UNLIKELY(v.fate != FATE_PASS || p.flags & needs_finishing || !v.row))
		return finish(ctx, cpu, gen, &p, &v);
	count(cpu, &p, &v, FATE_PASS);
	note_passed(&p);
	return XDP_PASS;
}

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} programs SEC(".maps");

/* Some drivers reset the NIC when its program changes. So a link keeps this one for good. */
SEC("xdp.frags")
int xdplimit_entry(struct xdp_md *ctx)
{
	bpf_tail_call_static(ctx, &programs, 0);
	return XDP_PASS;
}
