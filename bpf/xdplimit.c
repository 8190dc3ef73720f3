//go:build ignore

/* The XDP program: parse once, decide, count. */

#include "control.h"
#include "counters.h"
#include "exports.h"
#include "limits.h"
#include "parse.h"
#include "queue.h"
#include "reply.h"
#include "rules.h"
#include "samples.h"
#include "shortcut.h"
#include "trial.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

INLINE void pass(struct verdict *v, enum reason reason)
{
	if (v->fate == FATE_PASS)
		v->reason = reason;
}

INLINE void decide_by_rule(struct xdp_md *ctx, const struct generation *gen,
			   const struct rule *rule, struct packet *p, struct verdict *v)
{
	bool enforced = rule->flags & RULE_ENFORCED;

	v->row = rule->row;
	pass(v, REASON_WITHIN);
	if (LIKELY(rule->flags & RULE_PLAIN && v->fate == FATE_PASS && !(p->flags & IS_DRY)) &&
	    apply_plain_limit(gen, rule, p, v))
		return;

	p->priority = rule->priority;
	if (p->protocol == IPPROTO_TCP && p->flags & HAS_PORTS &&
	    has_port(&gen->admin_ports, p->port))
		p->flags |= IS_ADMIN;
	if (rule->flags & RULE_BANS && !(p->flags & IS_ADMIN) &&
	    is_banned_from_rule(&rule->ban, p) && refuse(v, REASON_RULE_BAN, enforced))
		return;
	if (rule->flags & RULE_DROPS && refuse(v, REASON_ACTION, enforced))
		return;
	if (rule->flags & RULE_SHED && !(p->flags & IS_ADMIN) &&
	    refuse(v, REASON_SHED, gen->features & HOST_ENFORCED))
		return;
	apply_limits(ctx, gen, rule, p, v);
}

/* The order of decisions. A refusal that is only observed goes on: a rule may be enforced. */
INLINE void decide(struct xdp_md *ctx, struct cpu *cpu, struct generation *gen, struct packet *p,
		   struct verdict *v)
{
	bool enforced = gen->features & HOST_ENFORCED;
	enum parsed parsed = parse(ctx, p);
	__u32 listing = 0, listed = 0, rule = 0;

	if (gen->features & USES_SOURCE_LISTS && p->flags & HAS_SOURCE) {
		listing = look_up(&gen->sources, &p->from, p->flags & IS_IPV6);
		listed = listing_flags(&gen->sources, listing);
	}

	if (UNLIKELY(parsed == PARSED_NOT_IP))
		return pass(v, REASON_NOT_IP);
	if (UNLIKELY(listed & LISTED_ALLOW))
		return pass(v, REASON_ALLOW);
	if (UNLIKELY(parsed != PARSED_IP) && refuse(v, REASON_MALFORMED, enforced))
		return;
	if (UNLIKELY(is_control(gen, p, listed & LISTED_DENY)))
		return pass(v, REASON_CONTROL);
	if (UNLIKELY(listed & LISTED_DENY) && refuse(v, REASON_DENY, enforced))
		return;
	if (UNLIKELY(is_reply(ctx, cpu, gen, p)))
		return pass(v, REASON_REPLY);
	if (UNLIKELY(is_banned(p)) && refuse(v, REASON_BAN, enforced))
		return;
	if (gen->features & USES_CONDITIONS)
		rule = match_rule(gen, p, listing);
	decide_by_rule(ctx, gen, rule_at(gen, rule), p, v);
	if (UNLIKELY(v->reason < REASON_RULE_BAN))
		v->row = ROW_BEFORE_RULES;
}

/* Gives the packet its time, and returns the generation that judges it. */
INLINE struct generation *begin(struct xdp_md *ctx, struct cpu *cpu, struct packet *p)
{
	struct trial *trial = trial_of(ctx);
	struct generation *gen;

	p->now = cpu->now;
	if (UNLIKELY(trial))
		begin_trial(trial, p);
	gen = generation_at(p->now);
	if (gen && gen->features & (USES_FINE_CLOCK | USES_RANKS) && !(p->flags & IS_TRIAL))
		p->now = finer_time(cpu, gen->features);
	return gen;
}

INLINE int take_long_way(struct xdp_md *ctx, struct cpu *cpu, bool sampled)
{
	struct generation *gen;
	struct verdict v = {};
	struct packet p = {};

	if (UNLIKELY(!(gen = begin(ctx, cpu, &p))))
		return XDP_PASS;
	if (UNLIKELY(gen->features & USES_QUEUE) && leaves_queue(ctx))
		return XDP_PASS;

	decide(ctx, cpu, gen, &p, &v);
	if (UNLIKELY(p.flags & IS_TRIAL))
		end_trial(ctx, &p, &v);
	else if (UNLIKELY(v.queued) && !join_queue(ctx, gen->tickets, p.now, v.delay))
		refuse(&v, REASON_RULE, true);

	if (LIKELY(!(p.flags & IS_DRY))) {
		count(cpu, &p, &v);
		if (UNLIKELY(sampled))
			send_sample(ctx, cpu, &p, &v);
	}
	return v.fate == FATE_DROP ? XDP_DROP : XDP_PASS;
}

SEC("xdp.frags")
int xdplimit(struct xdp_md *ctx)
{
	struct cpu *cpu = this_cpu();
	bool sampled;
	int action;

	if (UNLIKELY(!cpu))
		return XDP_PASS;
	if (UNLIKELY(bpf_jiffies64() != cpu->jiffies)) {
		read_clock(cpu);
		steer_sampling(cpu);
		prepare_shortcut(cpu);
	}
	sampled = is_sampled(cpu);
	if (LIKELY(!sampled) && cpu->shortcut.ports_below && LIKELY(!has_metadata(ctx)) &&
	    LIKELY((action = take_shortcut(ctx, cpu)) != NO_SHORTCUT))
		return action;
	return take_long_way(ctx, cpu, sampled);
}
