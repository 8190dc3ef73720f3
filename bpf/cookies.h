/*
 * SYN cookies. A SYN that a shared bucket refuses is answered with a SYN-ACK that
 * acknowledges the wrong number: one a little before the client's own, whose low
 * bits are a keyed hash of the flow. TCP requires the client to send that number
 * back in a reset, and to carry on. The reset proves its address, and its next SYN
 * is let in. Linux sends that within milliseconds, and others at their usual retry.
 *
 * The real handshake is thus the listener's own, with every option, and the listener
 * may be behind NAT. The kernel's cookies cannot give that: they keep the options in
 * a timestamp whose offset is secret from XDP. The number is within the window
 * of the client's NAT, which therefore lets the answer through.
 */
#pragma once

#include <linux/tcp.h>
#include "budget.h"
#include "connections.h"
#include "cpu.h"
#include "macs.h"
#include "memory.h"
#include "parse.h"

#define COOKIE_MASK 0x7fff
#define COOKIES_PER_SECOND 200000 /* 140 Mbit/s on the wire */
#define COOKIES_PER_VICTIM 200	  /* a second, for a /24 or a /48 */
#define COOKIE_BURST (SECOND / 20)
#define COOKIE_LIFE (3 * SECOND)

/*
 * An answer is the SYN's own frame, so it is never larger. Sources that have retried
 * may use more of the budget, and those that are proven or flooding need none.
 */
INLINE bool may_get_cookie(const struct packet *p)
{
	return (p->flags & (IS_SYN | IS_PROVEN | IS_FIRST_FRAGMENT)) == IS_SYN &&
	       p->rank < RANK_KNOWN && p->depth != DEEPEST &&
	       budget_has_room(&budgets()->cookies, COOKIES_PER_SECOND,
			       p->rank == RANK_RETURNING ? 2 * COOKIE_BURST : COOKIE_BURST, p->now);
}

INLINE bool is_unicast(const struct address *a, bool ipv6)
{
	__u64 first = a->hi >> 56;

	return ipv6 ? first != 0xff && a->hi : first && first != 127 && first < 224;
}

INLINE bool is_plain_syn(const struct packet *p)
{
	bool ipv6 = p->flags & IS_IPV6;

	return p->tcp_flags == TCP_SYN && p->length <= SMALL_FRAME &&
	       transport_size(p) >= (long)sizeof(struct tcphdr) &&
	       p->transport_at - p->ip_at ==
		       (ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr)) &&
	       is_unicast(&p->from, ipv6) && is_unicast(&p->to, ipv6);
}

INLINE bool grant_cookie(const struct xdp_md *ctx, const struct packet *p)
{
	__u64 victim = mix(p->from.hi >> (p->flags & IS_IPV6 ? 16 : 40) ^ root()->secret);

	if (p->flags & IS_OWN_SOURCE)
		victim = mix(victim ^ p->from.lo >> 8);
	if (!is_plain_syn(p) || !is_answerable(ctx, p) ||
	    !spend_budget(&budgets()->cookies_by_victim[victim >> (64 - HASHED_BUDGET_BITS)],
			  COOKIES_PER_VICTIM, p))
		return false;
	charge_budget(&budgets()->cookies, COOKIES_PER_SECOND, p);
	return true;
}

/* Adds up 16-bit words as they lie in memory, which the Internet checksum allows. */
INLINE __u64 sum_words(const void *data, int size)
{
	__u64 sum = 0;

#pragma unroll
	for (int i = 0; i < size / 4; i++)
		sum += ((const __u32 *)data)[i];
	return sum;
}

INLINE __sum16 checksum(__u64 sum)
{
	sum = (sum >> 32) + (__u32)sum;
	sum = (sum >> 16) + (__u16)sum;
	sum = (sum >> 16) + (__u16)sum;
	return ~((sum >> 16) + sum);
}

INLINE void write_tcp_answer(struct tcphdr *tcp, const struct packet *p, __u64 address_sum)
{
	__u32 theirs = bpf_ntohl(p->sequence);
	__u64 hash = flow_hash(p);

	*tcp = (struct tcphdr){
		.source = bpf_htons(p->port),
		.dest = bpf_htons(p->source_port),
		.seq = mix(hash + p->now) >> 32,
		.ack_seq = bpf_htonl(theirs - ((theirs - (hash >> 12)) & COOKIE_MASK)),
		.doff = sizeof(*tcp) / 4,
		.syn = 1,
		.ack = 1,
		.window = 0xffff,
	};
	tcp->check = checksum(address_sum + bpf_htons(IPPROTO_TCP + sizeof(*tcp)) +
			      sum_words(tcp, sizeof(*tcp)));
}

INLINE void write_ipv4_answer(struct iphdr *ip, const struct packet *p)
{
	*ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(*ip) / 4,
		.tot_len = bpf_htons(sizeof(*ip) + sizeof(struct tcphdr)),
		.frag_off = bpf_htons(0x4000), /* do not fragment */
		.ttl = 64,
		.protocol = IPPROTO_TCP,
		.saddr = __builtin_bswap64(p->to.hi),
		.daddr = __builtin_bswap64(p->from.hi),
	};
	ip->check = checksum(sum_words(ip, sizeof(*ip)));
	write_tcp_answer((void *)(ip + 1), p, (__u64)ip->saddr + ip->daddr);
}

INLINE void write_ipv6_answer(struct ipv6hdr *ip, const struct packet *p)
{
	__be64 *addresses = (void *)&ip->saddr;

	*(__be32 *)ip = bpf_htonl(6 << 28);
	ip->payload_len = bpf_htons(sizeof(struct tcphdr));
	ip->hop_limit = 64;
	addresses[0] = bpf_cpu_to_be64(p->to.hi);
	addresses[1] = bpf_cpu_to_be64(p->to.lo);
	addresses[2] = bpf_cpu_to_be64(p->from.hi);
	addresses[3] = bpf_cpu_to_be64(p->from.lo);
	write_tcp_answer((void *)(ip + 1), p, sum_words(addresses, 32));
}

/* Turns the SYN into its answer. What is left of its options becomes Ethernet's padding. */
GLOBAL int send_cookie(struct xdp_md *ctx, const struct packet *p)
{
	void *data = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end, *ip;
	struct ethhdr *eth = data;
	__u8 own[ETH_ALEN];

	if (!p || (void *)(eth + 1) > end)
		return XDP_DROP;
	ip = data + p->ip_at % 64;
	if (!(p->flags & IS_IPV6) && ip + sizeof(struct iphdr) + sizeof(struct tcphdr) <= end)
		write_ipv4_answer(ip, p);
	else if (p->flags & IS_IPV6 && ip + sizeof(struct ipv6hdr) + sizeof(struct tcphdr) <= end)
		write_ipv6_answer(ip, p);
	else
		return XDP_DROP;
	__builtin_memcpy(own, eth->h_dest, ETH_ALEN);
	__builtin_memcpy(eth->h_dest, eth->h_source, ETH_ALEN);
	__builtin_memcpy(eth->h_source, own, ETH_ALEN);
	return XDP_TX;
}

INLINE bool brings_cookie_back(const struct packet *p, __u64 hash)
{
	return UNLIKELY(p->tcp_flags & TCP_RST) &&
	       !((bpf_ntohl(p->sequence) ^ hash >> 12) & COOKIE_MASK) &&
	       p->now < SHARED(budgets()->cookies) + COOKIE_LIFE;
}

/* The reset has done its work, and is judged like any other stray packet. */
GLOBAL int accept_cookie(struct cpu *cpu, const struct generation *gen, struct packet *p)
{
	if (!cpu || !gen || !p || p->flags & IS_DRY || gen->memories.first == NO_TABLE)
		return 0;
	cpu->cookies_back++;
	p->flags |= IS_PROVEN;
	return remember(gen, p, false);
}
