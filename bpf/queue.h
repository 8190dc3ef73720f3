/*
 * The leaky bucket's queue. XDP cannot hold a packet, so it gives each one a
 * ticket with its time of departure. A tc classifier stamps that time on the
 * packet and sends it to an ifb device, whose fq holds it until then.
 *
 * The ticket's token rides in place of the source MAC address. Unlike XDP
 * metadata that works with every driver; it keeps GRO from merging packets
 * that must leave apart; and in generic mode, where XDP sees the packet again
 * as it leaves the queue, it is still there to be recognised.
 */
#pragma once

#include <linux/if_ether.h>
#include "packet.h"
#include "table.h"

enum queue_layout {
	TICKET_INDEX_BITS = 18,
	TICKETS_PER_LINE = 2,
};

#define TICKET_ATTEMPTS 16
#define TOKEN_BITS (8 * ETH_ALEN)
#define MAC_MULTICAST 1ULL
#define MAC_LOCAL 2ULL

struct ticket {
	__u64 expiry; /* frees the ticket of a packet that was lost on the way */
	__u64 token;
	__u64 departure;
	__u64 mac;
};

/* The interfaces that are attached in generic mode. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, __u32);
	__type(value, __u8);
} generic_interfaces SEC(".maps");

INLINE struct ticket *ticket_for(__u64 token)
{
	__u64 index = token >> (TOKEN_BITS - TICKET_INDEX_BITS);
	struct ticket *line = line_at(TICKET_TABLE, index / TICKETS_PER_LINE);

	return line ? &line[index % TICKETS_PER_LINE] : NULL;
}

INLINE struct ticket *ticket_of(const struct ethhdr *eth)
{
	struct ticket *ticket;
	__u64 token = 0;

	__builtin_memcpy(&token, eth->h_source, ETH_ALEN);
	ticket = token & MAC_LOCAL ? ticket_for(token) : NULL;
	return ticket && SHARED(ticket->token) == token ? ticket : NULL;
}

INLINE void return_ticket(struct ticket *ticket, struct ethhdr *eth)
{
	__builtin_memcpy(eth->h_source, &ticket->mac, ETH_ALEN);
	SHARED(ticket->token) = 0;
	__sync_lock_test_and_set(&ticket->expiry, 0);
}

INLINE struct ethhdr *ethernet_of(struct xdp_md *ctx)
{
	struct ethhdr *eth = (void *)(long)ctx->data;

	return (void *)(eth + 1) <= (void *)(long)ctx->data_end ? eth : NULL;
}

/* Returns false if no ticket is free. */
GLOBAL int join_queue(struct xdp_md *ctx, __u64 now, __u64 delay)
{
	struct ethhdr *eth = ethernet_of(ctx);

#pragma nounroll
	for (int i = 0; eth && i < TICKET_ATTEMPTS; i++) {
		__u64 random = (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
		__u64 token = (random >> (64 - TOKEN_BITS) & ~MAC_MULTICAST) | MAC_LOCAL, seen;
		struct ticket *ticket = ticket_for(token);

		if (!ticket || (seen = SHARED(ticket->expiry)) > now ||
		    __sync_val_compare_and_swap(&ticket->expiry, seen, now + delay + SECOND) !=
			    seen)
			continue;
		ticket->departure = now + delay;
		ticket->token = token;
		__builtin_memcpy(&ticket->mac, eth->h_source, ETH_ALEN);
		__builtin_memcpy(eth->h_source, &token, ETH_ALEN);
		return true;
	}
	return false;
}

/* Whether XDP is seeing this packet for the second time. */
GLOBAL int leaves_queue(struct xdp_md *ctx)
{
	struct ethhdr *eth = ethernet_of(ctx);
	struct ticket *ticket = eth ? ticket_of(eth) : NULL;

	if (!eth || !ticket)
		return false;
	return_ticket(ticket, eth);
	return true;
}

#define CLASSIFIER_MISS 0
#define CLASSIFIER_MATCH (-1)

/* A match runs the filter's action, which redirects to the ifb. */
SEC("tc")
int stamp_departure(struct __sk_buff *skb)
{
	struct ethhdr *eth = (void *)(long)skb->data;
	__u32 ifindex = skb->ifindex;
	struct ticket *ticket;
	__u64 departure;

	if ((void *)(eth + 1) > (void *)(long)skb->data_end || !(ticket = ticket_of(eth)))
		return CLASSIFIER_MISS;
	departure = ticket->departure;
	if (!bpf_map_lookup_elem(&generic_interfaces, &ifindex))
		return_ticket(ticket, eth);
	bpf_skb_set_tstamp(skb, departure, BPF_SKB_TSTAMP_DELIVERY_MONO);
	return CLASSIFIER_MATCH;
}
