/*
 * Tunnels such as tun, WireGuard and GRE hand over bare IP packets. Their entry program
 * lends each an Ethernet header while it is judged, so that nothing else need know.
 */
#pragma once

#include <linux/if_ether.h>
#include "../common/generation.h"
#include "headers.h"

/* Returns false if the packet is too short to be IP. */
INLINE bool lend_header(struct xdp_md *ctx)
{
	const __u8 *ip = (void *)(long)ctx->data;
	/* Nobody answers a multicast source, so no SYN cookie is sent. */
	struct ethhdr header = { .h_source = { 1 } }, *eth;

	if ((void *)ip + sizeof(struct iphdr) > (void *)(long)ctx->data_end)
		return false;
	if (*ip >> 4 == 4 || *ip >> 4 == 6)
		header.h_proto = *ip >> 4 == 4 ? bpf_htons(ETH_P_IP) : bpf_htons(ETH_P_IPV6);
	if (bpf_xdp_adjust_head(ctx, -ETH_HLEN))
		return false;
	eth = (void *)(long)ctx->data;
	if ((void *)(eth + 1) <= (void *)(long)ctx->data_end)
		*eth = header;
	return true;
}

INLINE void take_header_back(struct xdp_md *ctx)
{
	bpf_xdp_adjust_head(ctx, ETH_HLEN);
}

/* Whether it is an outer packet of a filtered tunnel. Only what that carries is charged. */
GLOBAL int is_outer_packet(const struct generation *gen, const struct packet *p)
{
	if (!gen || !p)
		return false;
#pragma unroll
	for (int i = 0; i < MAX_TUNNELS && i < gen->tunnel_count; i++) {
		const struct tunnel *t = &gen->tunnels[i];

		if (covers(&t->peer, &p->from, p->flags & IS_IPV6) && t->protocol == p->protocol &&
		    t->port == p->port)
			return true;
	}
	return false;
}
