/*
 * SYN cookies. A SYN that a shared bucket refuses is answered with a SYN-ACK that acknowledges the
 * wrong number. TCP requires the client to send that number back in a reset, and to carry on. Linux
 * sends its next SYN within milliseconds, and others at their usual retry. The real handshake is
 * thus the listener's own, with every option, and the listener may be behind NAT.
 *
 * A firewall such as pf takes our sequence number for the server's, and then drops the real SYN-ACK
 * until a reset has cleared its state. It lets a reset through only if that has the client's own
 * number. So the usual answer is a challenge, which acknowledges just that number and harms nobody.
 *
 * A flood can forge the reset to a challenge. Only if such answers have plainly grown does a
 * source get a cookie: a number a little earlier, whose low bits are a keyed hash of the flow. If
 * that does not come back, the flow's next SYN gets a challenge again, which clears the firewall.
 */
#pragma once

#include <linux/tcp.h>
#include "../common/budget.h"
#include "../common/cpu.h"
#include "../common/siphash.h"
#include "../connections/connections.h"
#include "../connections/macs.h"
#include "../parse/parse.h"
#include "../ranking/senders.h"

#define COOKIE_MASK 0x7fff
#define COOKIES_PER_SECOND 200000 /* 140 Mbit/s on the wire */
#define COOKIES_PER_VICTIM 200	  /* a second, for a /24 or a /48 */
#define COOKIE_BURST (SECOND / 20)
#define COOKIE_LIFE_MS 3000

DIRECT_MAP(cookie_key, struct sip_key)

/* Returns the low half of the flow's keyed hash, or the high one. */
GLOBAL __u32 cookie_hash(const struct packet *p, __u32 high)
{
	struct sip s = sip_begin(cookie_key());

	if (!p)
		return 0;
	sip_add(&s, p->from.hi);
	sip_add(&s, p->from.lo);
	sip_add(&s, p->to.hi);
	sip_add(&s, p->to.lo);
	return sip_end(&s, p->ports, 2 * sizeof(p->from) + sizeof(p->ports)) >> (high % 2 * 32);
}

/* Sources that have retried may use more of the budget. */
INLINE bool has_cookie_budget(const struct packet *p)
{
	return budget_has_room(&budgets()->cookies, COOKIES_PER_SECOND,
			       p->history < AGAIN ? COOKIE_BURST : 2 * COOKIE_BURST, p->now);
}

/* An answer is the SYN's own frame, so it is never larger. Sources that are proven need none. */
INLINE bool may_get_cookie(const struct packet *p)
{
	return (p->flags & (IS_SYN | IS_PROVEN | IS_FIRST_FRAGMENT)) == IS_SYN &&
	       has_cookie_budget(p);
}

INLINE bool is_unicast(const struct address *a, bool ipv6)
{
	__u64 first = a->hi >> 56;

	return ipv6 ? first != 0xff && a->hi : first && first != 127 && first < 224;
}

INLINE bool has_plain_ip(const struct packet *p)
{
	bool ipv6 = p->flags & IS_IPV6;

	return p->transport_at - p->ip_at ==
		       (ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr)) &&
	       is_unicast(&p->from, ipv6) && is_unicast(&p->to, ipv6);
}

INLINE bool is_plain_syn(const struct packet *p)
{
	return p->tcp_flags == TCP_SYN && p->length <= SMALL_FRAME &&
	       transport_size(p) >= (long)sizeof(struct tcphdr) && has_plain_ip(p);
}

INLINE bool spend_cookie_budgets(const struct packet *p)
{
	__u64 victim = mix(prefix_of(p, 3) ^ root()->secret);

	if (p->flags & IS_OWN_SOURCE)
		victim = mix(victim ^ p->from.lo >> 8);
	if (!spend_budget(&budgets()->cookies_by_victim[victim >> (64 - HASHED_BUDGET_BITS)],
			  COOKIES_PER_VICTIM, p))
		return false;
	charge_budget(&budgets()->cookies, COOKIES_PER_SECOND, p);
	return true;
}

/* A source has one cookie out at a time, so that none is lost track of. */
INLINE bool needs_real_cookie(const struct generation *gen, const struct packet *p)
{
	bool doubted = p->history == HAS_ANSWERED && p->flags & HAS_GROWN;
	struct memory *m;

	if (p->flags & IS_DRY || !(doubted || p->flags & LOST_COOKIE) || !(m = memory_of(gen, p)))
		return false;
	if (p->flags & LOST_COOKIE)
		m->cookie = 0;
	if (p->flags & LOST_COOKIE || m->cookie)
		return false;
	m->cookie = flow_mark(p);
	return true;
}

/* Returns whether the SYN is to be answered, and leaves in it the number to acknowledge. */
GLOBAL int grant_cookie(struct xdp_md *ctx, const struct generation *gen, struct packet *p)
{
	__u32 number;

	if (!gen || !p || !is_plain_syn(p) || !is_answerable(ctx, p) || !spend_cookie_budgets(p))
		return false;
	number = bpf_ntohl(p->sequence);
	if (needs_real_cookie(gen, p))
		number -= (number - cookie_hash(p, false)) & COOKIE_MASK;
	p->acknowledged = bpf_htonl(number);
	p->sequence = cookie_hash(p, true);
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

/* These two return the sum of the addresses. */

INLINE __u64 write_ipv4_answer(struct iphdr *ip, const struct packet *p, __u64 size)
{
	*ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(*ip) / 4,
		.tot_len = bpf_htons(sizeof(*ip) + size),
		.frag_off = bpf_htons(0x4000), /* do not fragment */
		.ttl = 64,
		.protocol = p->protocol,
		.saddr = __builtin_bswap64(p->to.hi),
		.daddr = __builtin_bswap64(p->from.hi),
	};
	ip->check = checksum(sum_words(ip, sizeof(*ip)));
	return (__u64)ip->saddr + ip->daddr;
}

INLINE __u64 write_ipv6_answer(struct ipv6hdr *ip, const struct packet *p, __u64 size)
{
	__be64 *addresses = (void *)&ip->saddr;

	*(__be32 *)ip = bpf_htonl(6 << 28);
	ip->payload_len = bpf_htons(size);
	ip->hop_limit = 64;
	addresses[0] = bpf_cpu_to_be64(p->to.hi);
	addresses[1] = bpf_cpu_to_be64(p->to.lo);
	addresses[2] = bpf_cpu_to_be64(p->from.hi);
	addresses[3] = bpf_cpu_to_be64(p->from.lo);
	return sum_words(addresses, 32);
}

/*
 * Addresses the frame to its sender, for so many bytes after the IP header. Returns the sum of the
 * pseudo-header, or -1 if the frame is too short.
 */
INLINE long address_answer(struct xdp_md *ctx, const struct packet *p, __u64 size)
{
	void *data = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end;
	void *ip = data + p->ip_at % 64;
	struct ethhdr *eth = data;
	__u8 own[ETH_ALEN];
	__u64 sum;

	if ((void *)(eth + 1) > end)
		return -1;
	if (!(p->flags & IS_IPV6) && ip + sizeof(struct iphdr) <= end)
		sum = write_ipv4_answer(ip, p, size);
	else if (p->flags & IS_IPV6 && ip + sizeof(struct ipv6hdr) <= end)
		sum = write_ipv6_answer(ip, p, size);
	else
		return -1;
	__builtin_memcpy(own, eth->h_dest, ETH_ALEN);
	__builtin_memcpy(eth->h_dest, eth->h_source, ETH_ALEN);
	__builtin_memcpy(eth->h_source, own, ETH_ALEN);
	return sum + bpf_htons(p->protocol + size);
}

/* Turns the SYN into its answer. What is left of its options becomes Ethernet's padding. */
GLOBAL int send_cookie(struct xdp_md *ctx, const struct packet *p)
{
	struct tcphdr *tcp;
	long sum;

	if (!p || (sum = address_answer(ctx, p, sizeof(*tcp))) < 0)
		return XDP_DROP;
	tcp = (void *)(long)ctx->data + p->transport_at % 128;
	if ((void *)(tcp + 1) > (void *)(long)ctx->data_end)
		return XDP_DROP;
	*tcp = (struct tcphdr){
		.source = bpf_htons(p->port),
		.dest = bpf_htons(p->source_port),
		.seq = p->sequence,
		.ack_seq = p->acknowledged,
		.doff = sizeof(*tcp) / 4,
		.syn = 1,
		.ack = 1,
		.window = 0xffff,
	};
	tcp->check = checksum(sum + sum_words(tcp, sizeof(*tcp)));
	return XDP_TX;
}

INLINE bool has_answered_lately(const struct packet *p)
{
	return p->now < SHARED(budgets()->cookies) + COOKIE_LIFE_MS * MILLISECOND;
}

INLINE bool may_answer_cookie(const struct packet *p)
{
	return UNLIKELY(p->tcp_flags == TCP_RST) && has_answered_lately(p);
}

/* Returns the memory of a source that has just sent something, or else NULL. */
INLINE struct memory *recent_sender(const struct generation *gen, const struct packet *p)
{
	__u64 hash = memory_hash(gen, p), service = service_of(p);
	__u32 now_ms = p->now / MILLISECOND;
	struct memory_place at;
	struct memory *m;

	if (!find_place(gen, hash, &at))
		return NULL;
	if ((m = recall(&at, hash, service, now_ms)))
		return idle_ms(m, now_ms) <= COOKIE_LIFE_MS ? m : NULL;
	if (sight(try_hash(hash, service), p->now, COOKIE_LIFE_MS, false) == NEVER_SEEN)
		return NULL;
	return make_memory(&at, hash, p, KNOWN_WORTH);
}

/* A cookie allows one guess. The reset is then judged like any other packet. */
GLOBAL int accept_cookie(struct cpu *cpu, const struct generation *gen, const struct packet *p)
{
	struct memory *m;

	if (!cpu || !gen || !p || p->flags & IS_DRY || gen->memories.first == NO_TABLE ||
	    !(m = recent_sender(gen, p)))
		return 0;
	if (m->cookie == flow_mark(p)) {
		m->cookie = 0;
		if ((bpf_ntohl(p->sequence) ^ cookie_hash(p, false)) & COOKIE_MASK)
			return 0;
		m->flags |= PROVEN;
	}
	m->flags |= ANSWERED;
	cpu->cookies_back++;
	return 0;
}
