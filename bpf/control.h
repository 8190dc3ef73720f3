/* Control traffic: what the host needs to keep its addresses, neighbours and paths. */
#pragma once

#include "budget.h"
#include "generation.h"

#define CONTROL_PER_SECOND 200
#define DENIED_CONTROL_PER_SECOND 50
#define NOT_CONTROL BUDGETS

enum dhcp_port {
	DHCP_SERVER = 67,
	DHCP_CLIENT = 68,
	DHCP6_CLIENT = 546,
	DHCP6_SERVER = 547,
};

INLINE bool is_dhcp_port(__u16 port, bool ipv6)
{
	return ipv6 ? port == DHCP6_CLIENT || port == DHCP6_SERVER
		    : port == DHCP_SERVER || port == DHCP_CLIENT;
}

/* named_dhcp_ports has a bit for each of the four ports, in the order above. */
INLINE bool rule_names_dhcp_port(const struct generation *gen, __u16 port)
{
	__u32 bit = port <= DHCP_CLIENT ? port - DHCP_SERVER : port - DHCP6_CLIENT + 2;

	return gen->named_dhcp_ports >> bit & 1;
}

INLINE enum budget icmpv6_kind(const struct packet *p)
{
	switch (p->source_port) {
	case 2: /* packet too big */
		return BUDGET_PATH_MTU;
	case 130 ... 132: /* multicast listener query, report and done */
	case 143:	  /* version 2 report */
		return BUDGET_MULTICAST;
	case 133 ... 137: /* router and neighbour messages; only the link can send 255 */
		return p->hop_limit == 255 ? BUDGET_NEIGHBOUR : NOT_CONTROL;
	default:
		return NOT_CONTROL;
	}
}

INLINE enum budget control_kind(const struct generation *gen, const struct packet *p)
{
	bool ipv6 = p->flags & IS_IPV6;

	if (p->flags & HAS_PORTS) {
		if (p->protocol == IPPROTO_UDP && is_dhcp_port(p->port, ipv6) &&
		    !rule_names_dhcp_port(gen, p->port))
			return BUDGET_DHCP;
	} else if (p->flags & HAS_ICMP) {
		if (ipv6)
			return icmpv6_kind(p);
		if (p->source_port == 3 && p->port == 4) /* fragmentation needed */
			return BUDGET_PATH_MTU;
	} else if (p->protocol == IPPROTO_IGMP && !ipv6) {
		return BUDGET_MULTICAST;
	}
	return NOT_CONTROL;
}

GLOBAL int within_control_budget(const struct generation *gen, const struct packet *p, __u32 denied)
{
	__u64 per_second = denied ? DENIED_CONTROL_PER_SECOND : CONTROL_PER_SECOND;
	__u32 budget;

	if (!gen || !p || (budget = control_kind(gen, p)) == NOT_CONTROL)
		return false;
	if (denied)
		budget += BUDGET_DENIED;
	if (!budget_has_room(budget, per_second, SECOND, p->now))
		return false;
	charge_budget(budget, per_second, p);
	return true;
}

INLINE bool can_be_control(const struct packet *p)
{
	return !(p->flags & HAS_PORTS) || is_dhcp_port(p->port, p->flags & IS_IPV6);
}

INLINE bool is_control(const struct generation *gen, const struct packet *p, bool denied)
{
	return UNLIKELY(can_be_control(p)) && within_control_budget(gen, p, denied);
}
