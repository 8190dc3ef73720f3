/* Replies: answers on connections that this host, or a container behind its NAT, opened. */
#pragma once

#include "cpu.h"
#include "generation.h"
#include "socket.h"

#define FIRST_UNPRIVILEGED_PORT 1024

GLOBAL int answers_own_connection(struct xdp_md *ctx, const struct packet *p)
{
	if (!p || p->flags & IS_REPLAYED)
		return false;
	switch (find_socket(ctx, p, p->source_port)) {
	case SOCKET_CALLING:
		return true;
	case SOCKET_CONNECTED:
		/* Nothing connects from port 0, so this finds the listener if there is one. */
		return find_socket(ctx, p, 0) != SOCKET_LISTENING;
	case SOCKET_LISTENING:
		/* Many resolvers ask from a socket that they never connect. */
		return p->protocol == IPPROTO_UDP && conntrack_says_reply(ctx, p);
	case NO_SOCKET:
		return conntrack_says_reply(ctx, p);
	default:
		return false;
	}
}

INLINE bool can_be_reply(const struct packet *p)
{
	return (p->flags & (HAS_PORTS | IS_SYN)) == HAS_PORTS;
}

/*
 * The lookups cost several times the rest of a decision, so a flood at a
 * service's port is spared them. They are made for ports that connections go
 * out from, for answers from well-known ports, and for the first few other
 * packets of each jiffy. A reply found that way has its port remembered.
 */
INLINE bool is_reply(struct xdp_md *ctx, struct cpu *cpu, struct generation *gen,
		     const struct packet *p)
{
	__u16 port = p->port;

	if (!can_be_reply(p))
		return false;
	if (has_port(&gen->outgoing_ports, port) || p->source_port < FIRST_UNPRIVILEGED_PORT ||
	    p->flags & IS_DRY)
		return answers_own_connection(ctx, p);
	if (LIKELY(!cpu->probes))
		return false;
	cpu->probes--;
	if (!answers_own_connection(ctx, p))
		return false;
	__sync_fetch_and_or(&gen->outgoing_ports.words[port / 64], 1ULL << (port % 64));
	if (port < gen->first_outgoing_port)
		gen->first_outgoing_port = port;
	return true;
}
