/* The decisions that come before connections and rules. Few packets need any of them. */
#pragma once

#include "../parse/parse.h"
#include "../parse/tunnels.h"
#include "control_traffic.h"
#include "fragments.h"
#include "host_bans.h"
#include "lists.h"

/* What is left to do about a packet. */
enum next_step {
	NOTHING, /* it has its verdict */
	FIND_RULE,
	ASK_LIMITS,
};

/*
 * A quick test with no call. It may say yes needlessly, but never misses a packet that
 * needs screening.
 */
INLINE bool needs_screening(const struct generation *gen, const struct packet *p)
{
	return UNLIKELY(service_flags(gen, p) & (MAY_BE_CONTROL | IS_ADMIN_PORT)) ||
	       (gen->features & USES_SOURCE_LISTS &&
		UNLIKELY(may_be_listed(&gen->sources, p->from.hi, p->flags & IS_IPV6))) ||
	       UNLIKELY(may_be_banned(p));
}

INLINE enum next_step settle(struct verdict *v, enum reason reason)
{
	pass(v, reason);
	return NOTHING;
}

/* A refusal that is only observed goes on, since a rule may be enforced. */
GLOBAL int screen(struct xdp_md *ctx, struct generation *gen, struct packet *p, struct verdict *v)
{
	enum parsed parsed = PARSED_IP;
	__u32 listed = 0, service;
	bool enforced;

	if (!gen || !p || !v)
		return NOTHING;
	enforced = gen->features & HOST_ENFORCED;
	if (!(p->flags & HAS_SOURCE) && (parsed = parse_by_copy(ctx, p)) == PARSED_NOT_IP)
		return settle(v, REASON_NOT_IP);
	if (gen->features & USES_SOURCE_LISTS && p->flags & HAS_SOURCE) {
		p->listing = look_up(&gen->sources, &p->from, p->flags & IS_IPV6);
		listed = listing_flags(&gen->sources, p->listing);
	}
	if (listed & LISTED_ALLOW)
		return settle(v, REASON_ALLOW);
	if (parsed != PARSED_IP && refuse(v, REASON_MALFORMED, enforced))
		return NOTHING;
	if (p->flags & IS_LATER_FRAGMENT && follow_first_fragment(gen, p, v))
		return v->fate == FATE_DROP || !v->row ? NOTHING : ASK_LIMITS;

	service = service_flags(gen, p);
	if (service & MAY_BE_CONTROL && passes_as_control(gen, p, listed & LISTED_DENY))
		return settle(v, REASON_CONTROL);
	if (service & IS_ADMIN_PORT && p->flags & IS_TCP)
		p->flags |= IS_ADMIN;
	if (listed & LISTED_DENY && refuse(v, REASON_DENY, enforced))
		return NOTHING;
	if (is_banned(p) && refuse(v, REASON_BAN, enforced))
		return NOTHING;
	if (service & MAY_BE_CONTROL && is_outer_packet(gen, p))
		return settle(v, REASON_TUNNEL);
	return FIND_RULE;
}
