/*
 * Control traffic, by which a host keeps its addresses, neighbours, routes
 * and paths. Each kind has a budget for each origin, so that a sender further
 * away cannot use up that of one nearer by.
 */
#pragma once

#include "../common/budget.h"
#include "../common/generation.h"

#define CONTROL_PER_SECOND 200
#define DENIED_CONTROL_PER_SECOND 50
#define BFD_PER_SECOND 2000 /* a single session can send 300 */

enum control_kind {
	CONTROL_NEIGHBOUR,
	CONTROL_MULTICAST,
	CONTROL_FAILOVER,
	CONTROL_BFD,
	CONTROL_ROUTING,
	CONTROL_BGP,
	/* Only these may come from beyond the link. */
	CONTROL_DHCP,
	CONTROL_PATH_MTU,
	CONTROL_KINDS,
	NOT_CONTROL = CONTROL_KINDS,
};

enum origin {
	FROM_LINK,   /* no router would have passed it on */
	FROM_SUBNET, /* by its source address, which can be forged */
	FROM_AFAR,
	ORIGINS,
};

_Static_assert(CONTROL_KINDS *ORIGINS * 2 <= CONTROL_BUDGETS, "too many kinds of control traffic");

/* User space marks these in the generation, unless a rule names them. */

enum control_port {
	PORT_DHCP_SERVER = 67,
	PORT_DHCP_CLIENT = 68,
	PORT_BGP = 179,
	PORT_RIP = 520,
	PORT_RIPNG = 521,
	PORT_DHCP6_CLIENT = 546,
	PORT_DHCP6_SERVER = 547,
	PORT_HSRP = 1985,
	PORT_HSRP6 = 2029,
	PORT_BFD = 3784,
	PORT_BFD_ECHO = 3785,
	PORT_BABEL = 6696,
};

enum control_protocol {
	PROTOCOL_EIGRP = 88,
	PROTOCOL_OSPF = 89,
	PROTOCOL_PIM = 103,
	PROTOCOL_VRRP = 112, /* and CARP */
};

INLINE enum control_kind icmpv6_control_kind(const struct packet *p)
{
	switch (p->source_port) {
	case 2: /* packet too big */
		return CONTROL_PATH_MTU;
	case 130 ... 132: /* multicast listener query, report and done */
	case 143:	  /* version 2 report */
		return CONTROL_MULTICAST;
	case 133 ... 137: /* router and neighbour messages, which hosts ignore below 255 */
		return p->hop_limit == 255 ? CONTROL_NEIGHBOUR : NOT_CONTROL;
	default:
		return NOT_CONTROL;
	}
}

INLINE enum control_kind udp_control_kind(const struct packet *p)
{
	switch (p->port) {
	case PORT_DHCP_SERVER:
	case PORT_DHCP_CLIENT:
		return p->flags & IS_IPV6 ? NOT_CONTROL : CONTROL_DHCP;
	case PORT_DHCP6_CLIENT:
	case PORT_DHCP6_SERVER:
		return p->flags & IS_IPV6 ? CONTROL_DHCP : NOT_CONTROL;
	case PORT_HSRP:
	case PORT_HSRP6:
		return CONTROL_FAILOVER;
	case PORT_BFD:
	case PORT_BFD_ECHO:
		return CONTROL_BFD;
	case PORT_RIP:
	case PORT_RIPNG:
	case PORT_BABEL:
		return CONTROL_ROUTING;
	default:
		return NOT_CONTROL;
	}
}

GLOBAL int control_kind_of(const struct packet *p)
{
	if (!p || p->flags & IS_LATER_FRAGMENT)
		return NOT_CONTROL;
	if (p->flags & IS_TCP)
		return p->port == PORT_BGP ? CONTROL_BGP : NOT_CONTROL;
	if (p->flags & HAS_PORTS)
		return udp_control_kind(p);
	if (p->flags & HAS_ICMP && p->flags & IS_IPV6)
		return icmpv6_control_kind(p);
	if (p->flags & HAS_ICMP) /* only "fragmentation needed" */
		return p->source_port == 3 && p->port == 4 ? CONTROL_PATH_MTU : NOT_CONTROL;
	switch (p->protocol) {
	case IPPROTO_IGMP:
		return p->flags & IS_IPV6 ? NOT_CONTROL : CONTROL_MULTICAST;
	case PROTOCOL_VRRP:
		return CONTROL_FAILOVER;
	case PROTOCOL_EIGRP:
	case PROTOCOL_OSPF:
	case PROTOCOL_PIM:
		return CONTROL_ROUTING;
	default:
		return NOT_CONTROL;
	}
}

/* A router lowers the hop limit, and forwards none of these addresses. */
INLINE bool is_from_link(const struct packet *p)
{
	if (p->hop_limit == 255)
		return true;
	if (p->flags & IS_IPV6)
		return p->from.hi >> 54 == 0xfe80 >> 6 || p->to.hi >> 48 == 0xff02;
	return !p->from.hi || p->to.hi >> 40 == 0xe00000 || p->to.hi >> 32 == 0xffffffff;
}

GLOBAL int origin_of(const struct generation *gen, const struct packet *p)
{
	if (!gen || !p || is_from_link(p))
		return FROM_LINK;
#pragma unroll
	for (int i = 0; i < MAX_SUBNETS && i < gen->subnet_count; i++)
		if (covers(&gen->subnets[i], &p->from, p->flags & IS_IPV6))
			return FROM_SUBNET;
	return FROM_AFAR;
}

GLOBAL int passes_as_control(const struct generation *gen, const struct packet *p, __u32 denied)
{
	__u64 kind = control_kind_of(p), origin, budget, per_second;

	if (!p || kind == NOT_CONTROL)
		return false;
	origin = origin_of(gen, p);
	if (origin == FROM_AFAR && kind < CONTROL_DHCP)
		return false;
	/* Its later fragments would follow it, outside any budget. Only routers send so much. */
	if (p->flags & IS_FIRST_FRAGMENT && origin != FROM_LINK)
		return false;
	budget = (kind * ORIGINS + origin) * 2 + !!denied;
	per_second = denied ? DENIED_CONTROL_PER_SECOND : CONTROL_PER_SECOND;
	if (kind == CONTROL_BFD)
		per_second = BFD_PER_SECOND;
	OPAQUE(budget);
	return spend_budget(&budgets()->control[budget % CONTROL_BUDGETS], per_second, p);
}
