/*
 * The shortcut, for usual frames under a policy that is one per-source token
 * bucket. What stays the same for a jiffy is worked out once, and whatever
 * would need a call is left to the long way, so the packet stays in registers.
 * It changes nothing before it gives up.
 *
 * A CPU may thus use a generation until the next jiffy, which a commit waits for.
 */
#pragma once

#include "control.h"
#include "counters.h"
#include "limits.h"
#include "parse.h"
#include "reply.h"

#define NO_SHORTCUT (-1)

/* Called once a jiffy. */
GLOBAL int prepare_shortcut(struct cpu *cpu)
{
	const struct generation *gen;
	struct shortcut *s;

	if (!cpu)
		return 0;
	s = &cpu->shortcut;
	s->ports_below = 0;
	gen = generation_at(cpu->now);
	if (!gen || !(gen->features & HAS_SHORTCUT))
		return 0;
	s->sources = gen->sources;
	s->limit = gen->limits[0];
	s->clock = running_clock(&s->limit, cpu->now);
	s->row = gen->rules[0].row;
	s->ports_below = gen->first_outgoing_port;
	return 0;
}

INLINE int finish_shortcut(struct cpu *cpu, struct packet *p)
{
	const struct shortcut *s = &cpu->shortcut;
	struct verdict v = {};
	enum answer answer;

	if (UNLIKELY(can_be_control(p) || p->port >= s->ports_below))
		return NO_SHORTCUT;
	if (UNLIKELY(cpu->probes || p->source_port < FIRST_UNPRIVILEGED_PORT) && can_be_reply(p))
		return NO_SHORTCUT;
	if (UNLIKELY(may_be_listed(&s->sources, p->from.hi, p->flags & IS_IPV6) ||
		     may_be_banned(p)))
		return NO_SHORTCUT;
	answer = meter_plain_bucket(&s->limit, p, s->clock);
	v.row = s->row;
	if (answer == ANSWER_REFUSED) {
		refuse(&v, REASON_SOURCE, true);
		count(cpu, p, &v);
		return XDP_DROP;
	}
	if (UNLIKELY(answer != ANSWER_ROOM))
		return NO_SHORTCUT;
	v.reason = REASON_WITHIN;
	count(cpu, p, &v);
	return XDP_PASS;
}

INLINE int take_shortcut(struct xdp_md *ctx, struct cpu *cpu)
{
	const struct usual_ipv4 *ipv4;
	const struct usual_ipv6 *ipv6;
	struct packet p = {};

	if (LIKELY(ipv4 = usual_ipv4(ctx))) {
		if (LIKELY(parse_ipv4(ctx, ipv4, &p) == PARSED_IP))
			return finish_shortcut(cpu, &p);
	} else if ((ipv6 = usual_ipv6(ctx)) && parse_ipv6(ctx, ipv6, &p) == PARSED_IP) {
		return finish_shortcut(cpu, &p);
	}
	return NO_SHORTCUT;
}
