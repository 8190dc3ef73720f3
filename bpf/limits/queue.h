/*
 * The leaky bucket's queue. XDP cannot hold a packet, so it gives each one a
 * ticket with its time of departure. A tc classifier stamps that time on the
 * packet and sends it to a device whose fq holds it until then.
 *
 * The ticket's token rides in place of the source MAC address. Unlike XDP
 * metadata that works with every driver, and it keeps GRO from merging packets
 * that must leave apart.
 */
#pragma once

#include <linux/if_ether.h>
#include "../common/cpu.h"
#include "bucket.h"

enum queue_layout {
	TICKET_INDEX_BITS = 18,
	TICKETS_PER_LINE = 2,
};

#define TICKET_ATTEMPTS 16
#define TIMER_LATENESS SECOND /* a guest can be stalled for a good part of that */
#define SECRET_BITS (8 * ETH_ALEN - TICKET_INDEX_BITS)
#define SOURCE_MAC __builtin_offsetof(struct ethhdr, h_source)
#define MAC_MULTICAST 1ULL
#define MAC_LOCAL 2ULL

struct ticket {
	__u64 expiry; /* from then on it is free, even if its packet was lost on the way */
	__u64 token;
	__u64 departure;
	__u64 mac;
};

INLINE struct ticket *ticket_for(__u64 token)
{
	__u64 index = token >> SECRET_BITS;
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

/* Gives the packet its address back. The ticket is free again from the given time. */
INLINE void redeem(struct ticket *ticket, struct ethhdr *eth, __u64 free_from)
{
	__builtin_memcpy(eth->h_source, &ticket->mac, ETH_ALEN);
	SHARED(ticket->token) = 0;
	__sync_lock_test_and_set(&ticket->expiry, free_from);
}

/*
 * A packet that need not wait could overtake the one before it, whose timer
 * may fire late. So only that of a new or quiet source goes round the queue.
 */
INLINE bool must_queue(const struct limit *limit, const struct bucket *b)
{
	__u64 idle = (b->clock - (b->seen & ~TAG_MASK)) >> TAG_BITS;

	return b->debt || (b->is_own && scale(idle, &limit->ns_per_tick) < TIMER_LATENESS);
}

/* A random, locally administered address, whose top bits pick one of so many tickets. */
INLINE __u64 new_token(__u64 tickets)
{
	__u64 index = bpf_get_prandom_u32() & (tickets - 1);
	__u64 secret = bpf_get_prandom_u32() & ((1ULL << SECRET_BITS) - 1);

	return index << SECRET_BITS | (secret & ~MAC_MULTICAST) | MAC_LOCAL;
}

/*
 * Returns false if the packet must wait and no ticket is free. A ticket is
 * taken until its packet departs, so this is where a full queue overflows, and
 * fq never has to drop what was counted as passed.
 */
GLOBAL int join_queue(struct xdp_md *ctx, __u32 tickets, __u64 now, __u64 delay)
{
	struct cpu *cpu = this_cpu();

#pragma nounroll
	for (int i = 0; cpu && i < TICKET_ATTEMPTS; i++) {
		__u64 token = new_token(tickets), expiry = now + delay + TIMER_LATENESS, seen;
		struct ticket *ticket = ticket_for(token);

		if (!ticket || (seen = SHARED(ticket->expiry)) > now ||
		    __sync_val_compare_and_swap(&ticket->expiry, seen, expiry) != seen)
			continue;
		ticket->departure = now + delay;
		ticket->token = token;
		/* Helpers reach the address in any buffer. With jumbo frames, mlx5's first one is
		 * empty. */
		bpf_xdp_load_bytes(ctx, SOURCE_MAC, &ticket->mac, ETH_ALEN);
		bpf_xdp_store_bytes(ctx, SOURCE_MAC, &ticket->token, ETH_ALEN);
		cpu->ticketed++;
		return true;
	}
	return !delay;
}

#define CLASSIFIER_MISS 0
#define CLASSIFIER_MATCH (-1)

/* A match runs the filter's action, which redirects to the queue's device. */
SEC("tc")
int stamp_departure(struct __sk_buff *skb)
{
	struct ethhdr *eth = (void *)(long)skb->data;
	struct ticket *ticket;
	struct cpu *cpu;

	if ((void *)(eth + 1) > (void *)(long)skb->data_end || !(ticket = ticket_of(eth)))
		return CLASSIFIER_MISS;
	/* The kernel stamps no packet that has a second VLAN tag. */
	if (bpf_skb_set_tstamp(skb, ticket->departure, BPF_SKB_TSTAMP_DELIVERY_MONO)) {
		redeem(ticket, eth, 0);
		return CLASSIFIER_MISS;
	}
	redeem(ticket, eth, ticket->departure);
	/* The queue's far end reads the mark to hand the packet back, and clears it. */
	skb->mark = skb->ifindex;
	if ((cpu = this_cpu()))
		cpu->stamped++;
	return CLASSIFIER_MATCH;
}
