//go:build ignore

/* The XDP program: parse once, decide, count. Every packet of every policy takes this path. */

#include "common/trial.h"
#include "connections/belonging.h"
#include "connections/outgoing.h"
#include "exports.h"
#include "finish/counters.h"
#include "finish/samples.h"
#include "limits/limits.h"
#include "limits/queue.h"
#include "ranking/visits.h"
#include "rules/connection_limit.h"
#include "rules/rules.h"
#include "screen/screen.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The rare steps before a rule's limits. Returns whether they drop the packet. */
INLINE bool rule_refuses(struct xdp_md *ctx, struct generation *gen, const struct rule *rule,
			 struct packet *p, struct verdict *v)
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
	if (rule->flags & RULE_MEETS_CONNECTION_LIMIT && exceeds_connections(ctx, gen, p, v))
		return true;
	if (UNLIKELY(rule->flags & RULE_NEEDS_EXACT_TIME) && !(p->flags & IS_TRIAL))
		p->now = bpf_ktime_get_ns();
	return false;
}

INLINE enum next_step decide_by_rule(struct xdp_md *ctx, struct cpu *cpu, struct generation *gen,
				     struct packet *p, struct verdict *v, struct memory **m)
{
	const __u32 unusual =
		RULE_DROPS | RULE_SHED | RULE_NEEDS_EXACT_TIME | RULE_MEETS_CONNECTION_LIMIT;
	const struct rule *rule = match_rule(ctx, gen, p);

	if (LIKELY(v->fate == FATE_PASS)) {
		*v = rule->within;
	} else {
		v->rule = rule->within.rule;
		v->row = rule->within.row;
	}
	p->priority = rule->priority;
	if (UNLIKELY((rule->flags & (unusual | RULE_BANS)) | (p->flags & IS_LATER_FRAGMENT))) {
		if (is_banned_from_rule(gen, rule, p) &&
		    refuse(v, REASON_RULE_BAN, rule->flags & RULE_ENFORCED))
			return NOTHING;
		if ((rule->flags & unusual) | (p->flags & IS_LATER_FRAGMENT) &&
		    rule_refuses(ctx, gen, rule, p, v))
			return NOTHING;
	}
	if (rule->flags & RULE_RANKED)
		*m = rank_packet(ctx, cpu, gen, p);
	if (holds_hold(gen, p) && UNLIKELY(holds()->has_requests) && p->flags & IS_TCP)
		weigh_visits(gen, p);
	return ask_likeliest(cpu, gen, rule, p, v) ? NOTHING : ASK_LIMITS;
}

/* Returns whether the packet is a reply. */
INLINE bool find_belonging(struct xdp_md *ctx, struct cpu *cpu, const struct generation *gen,
			   struct packet *p)
{
	enum belonging belonging;

	if (!may_belong(p))
		return false;
	belonging = belonging_of(ctx, p, flow_hash(p));
	if (UNLIKELY(belonging == BELONGS_TO_PEERS))
		p->flags |= IS_ESTABLISHED | IS_PROVEN;
	else if (may_answer_cookie(p))
		accept_cookie(cpu, gen, p);
	return belonging == BELONGS_TO_OURS;
}

/* The order of decisions. */
INLINE enum next_step decide(struct xdp_md *ctx, struct cpu *cpu, struct generation *gen,
			     struct packet *p, struct verdict *v, struct memory **m, __u32 flags)
{
	enum next_step next;

	if ((UNLIKELY(!parse(ctx, p, flags)) || needs_screening(gen, p)) &&
	    (next = screen(ctx, gen, p, v)) != FIND_RULE)
		return next;
	if (UNLIKELY(find_belonging(ctx, cpu, gen, p)))
		return settle(v, REASON_REPLY);
	return decide_by_rule(ctx, cpu, gen, p, v, m);
}

/* The rare work that follows a verdict, such as the queue, cookies, fragments and samples. */
GLOBAL int finish(struct xdp_md *ctx, struct cpu *cpu, struct generation *gen, struct packet *p,
		  struct verdict *v)
{
	if (!cpu || !gen || !p || !v || !gen->serial) /* nothing is committed yet */
		return XDP_PASS;
	if (UNLIKELY(p->flags & MUST_QUEUE) && v->fate != FATE_DROP && !(p->flags & IS_TRIAL) &&
	    !join_queue(ctx, gen->tickets, p->now, p->delay))
		refuse(v, REASON_RULE, true);
	/* A cookie may have been lost just before the policy began to observe. */
	if (p->flags & (WANTS_COOKIE | LOST_COOKIE) &&
	    rule_at(gen, v->rule)->flags & RULE_ENFORCES_RANKS && grant_cookie(ctx, gen, p))
		refuse(v, REASON_COOKIE, true);
	if (p->flags & MAY_TRUNCATE && grant_truncation(ctx, p, v))
		refuse(v, REASON_TRUNCATED, true);
	if (UNLIKELY(p->flags & IS_FIRST_FRAGMENT) && !(p->flags & IS_DRY))
		note_first_fragment(p, v);
	if (v->reason < FIRST_RULE_REASON) /* observed before the rules, and not dropped by one */
		v->row = ROW_BEFORE_RULES;
	if (UNLIKELY(p->flags & IS_TRIAL))
		end_trial(ctx, p, v);
	if (UNLIKELY(p->flags & IS_DRY))
		return v->fate == FATE_DROP ? XDP_DROP : XDP_PASS;

	count(cpu, p, v, v->fate);
	if (p->flags & IS_COUNTED && p->flags & IS_QUERY)
		count_query(p, !!(p->flags & FOUND_CALM));
	if (p->flags & IS_COUNTED)
		count_kinds(gen, p, !!(p->flags & FOUND_CALM), v->fate != FATE_PASS);
	if (UNLIKELY(p->flags & IS_SAMPLED))
		send_sample(ctx, cpu, p, v);
	if (v->reason == REASON_TRUNCATED)
		return send_truncated(ctx, p);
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
	const __u32 needs_finishing = IS_TRIAL | IS_SAMPLED | IS_FIRST_FRAGMENT | WANTS_COOKIE |
				      LOST_COOKIE | MUST_QUEUE | IS_COUNTED | MAY_TRUNCATE;
	struct cpu *cpu = this_cpu();
	struct generation *gen;
	struct verdict v = {};
	struct packet p;
	struct trial *trial;
	struct memory *m = NULL;
	__u32 flags = 0;

	if (UNLIKELY(!cpu))
		return XDP_PASS;
	if (clock_is_due(cpu))
		tick(cpu);
	p.now = cpu->now;
	if (UNLIKELY(trial = trial_of(ctx)))
		flags = begin_trial(trial, &p);
	if (UNLIKELY(is_sampled(cpu)))
		flags |= IS_SAMPLED;
	gen = generation_for(cpu, p.now);

	if (UNLIKELY(decide(ctx, cpu, gen, &p, &v, &m, flags ^ gen->zero) == ASK_LIMITS))
		admit(gen, rule_at(gen, v.rule), &p, &v, m);
	if (LIKELY(v.fate == FATE_DROP && !(p.flags & needs_finishing))) {
		count(cpu, &p, &v, FATE_DROP);
		return XDP_DROP;
	}
	if (UNLIKELY(v.fate != FATE_PASS || !v.row || p.flags & needs_finishing))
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

/* A tail call ends only the function that makes it, so this returns the verdict. */
GLOBAL int judge_frame(struct xdp_md *ctx)
{
	int verdict = XDP_PASS;

	bpf_tail_call_static(ctx, &programs, 0);
	OPAQUE(verdict); /* or the compiler would tell the caller that it is always this */
	return verdict;
}

SEC("xdp.frags")
int xdplimit_tunnel_entry(struct xdp_md *ctx)
{
	int verdict;

	if (!lend_header(ctx))
		return XDP_PASS;
	verdict = judge_frame(ctx);
	take_header_back(ctx);
	return verdict;
}
