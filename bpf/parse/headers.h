/* Reads IP and transport headers into a struct packet, wherever their bytes are. */
#pragma once

#include <linux/ip.h>
#include <linux/ipv6.h>
#include "../common/packet.h"

#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_FRAGMENT_OFFSET 0x1fff

enum parsed {
	PARSED_IP,
	PARSED_NOT_IP,
	PARSED_MALFORMED,
};

/* As much of TCP, UDP or ICMP as any decision needs. */
struct transport {
	__be16 source_port;
	__be16 port;
	__u8 numbers[8]; /* TCP's sequence and acknowledgement */
	__u8 tcp_offset;
	__u8 tcp_flags;
} __attribute__((packed, aligned(2)));

INLINE void mark_fragment(struct packet *p, __u32 id, bool later)
{
	p->fragment_id = id;
	p->flags |= later ? IS_LATER_FRAGMENT : IS_FIRST_FRAGMENT;
}

INLINE bool is_fragment(const struct iphdr *ip)
{
	return ip->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET);
}

INLINE void read_ipv4_addresses(struct packet *p, const struct iphdr *ip)
{
	p->from.hi = __builtin_bswap64(ip->saddr);
	p->to.hi = __builtin_bswap64(ip->daddr);
	p->hop_limit = ip->ttl;
}

/* Like read_ipv6, it returns the size of the payload, negative if the header is broken. */
INLINE long read_ipv4(struct packet *p, const struct iphdr *ip, long header, long room)
{
	long total = bpf_ntohs(ip->tot_len) ?: room; /* zero in merged packets over 64 KiB */

	read_ipv4_addresses(p, ip);
	p->protocol = ip->protocol;
	p->ip_length = total;
	p->flags |= HAS_SOURCE;
	if (UNLIKELY(is_fragment(ip)))
		mark_fragment(p, ip->id << 8 | ip->protocol,
			      ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET));
	return UNLIKELY(total > room) ? -1 : total - header;
}

/* NAT64, mapped and link-local addresses put unrelated hosts into one /64. */
INLINE bool is_own_source(const struct address *a)
{
	if (LIKELY(a->hi >> 61 == 1))
		return false;
	return (a->hi == 0x0064ff9b00000000 && !(a->lo >> 32)) || a->hi >> 16 == 0x0064ff9b0001 ||
	       (!a->hi && a->lo >> 32 == 0xffff) || a->hi >> 54 == 0xfe80 >> 6;
}

/* A source is a /64, unless the flag that this returns says otherwise. */
INLINE __u32 read_ipv6_addresses(struct packet *p, const struct ipv6hdr *ip)
{
	const __be64 *addresses = (const void *)&ip->saddr;

	p->to.hi = bpf_be64_to_cpu(addresses[2]);
	p->to.lo = bpf_be64_to_cpu(addresses[3]);
	p->hop_limit = ip->hop_limit;
	p->from.lo = bpf_be64_to_cpu(addresses[1]);
	p->from.hi = bpf_be64_to_cpu(addresses[0]);
	return UNLIKELY(is_own_source(&p->from)) ? IS_OWN_SOURCE : 0;
}

INLINE long read_ipv6(struct packet *p, const struct ipv6hdr *ip, long room)
{
	long left = room - sizeof(*ip);
	long payload = bpf_ntohs(ip->payload_len) ?: left; /* zero in jumbograms */

	p->flags |= read_ipv6_addresses(p, ip) | HAS_SOURCE | IS_IPV6;
	p->protocol = ip->nexthdr;
	p->ip_length = payload + sizeof(*ip);
	return UNLIKELY(ip->version != 6 || payload > left) ? -1 : payload;
}

INLINE void read_ports(struct packet *p, const struct transport *t)
{
	const __be32 *ports = (const void *)t;

	OPAQUE(ports); /* x86 and arm64 read them whole, however they lie */
	p->ports = bpf_ntohl(*ports);
}

/* What lies beyond the datagram's size is padding. */
INLINE void read_udp(struct packet *p, const struct transport *t, long size)
{
	const long header = 8;

	if (LIKELY(size > header))
		p->first_byte = ((const __u8 *)t)[header];
}

INLINE void read_icmp(struct packet *p, const struct transport *t)
{
	p->source_port = ((const __u8 *)t)[0];
	p->port = ((const __u8 *)t)[1];
}

/* Returns the packet's flags for TCP. */
INLINE __u32 read_tcp(struct packet *p, const struct transport *t, __u8 tcp_flags)
{
	const __be32 *numbers = (const void *)t->numbers;

	OPAQUE(numbers);
	p->sequence = numbers[0];
	p->acknowledged = numbers[1];
	p->tcp_offset = t->tcp_offset;
	p->tcp_flags = tcp_flags;
	p->first_byte = t->tcp_offset ^ tcp_flags;
	return (tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN ? IS_TCP | IS_SYN : IS_TCP;
}

/* Only the first size bytes of t belong to the packet. */
INLINE enum parsed read_transport(struct packet *p, const struct transport *t, long size)
{
	__u8 protocol = p->protocol;

	if (UNLIKELY(p->flags & IS_LATER_FRAGMENT))
		return size < 0 ? PARSED_MALFORMED : PARSED_IP;
	if (LIKELY(protocol == IPPROTO_UDP || protocol == IPPROTO_TCP)) {
		if (UNLIKELY(size < 4))
			return PARSED_MALFORMED;
		read_ports(p, t);
		p->flags |= HAS_PORTS;
		/* A fragment cut before its flags must not slip past a rule for SYNs. */
		if (protocol == IPPROTO_TCP)
			p->flags |= read_tcp(
				p, t, size < (long)sizeof(*t) ? TCP_SYN : t->tcp_flags & TCP_FLAGS);
		else
			read_udp(p, t, size);
		return PARSED_IP;
	}
	if (size >= 4 && protocol == (p->flags & IS_IPV6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP)) {
		read_icmp(p, t);
		p->flags |= HAS_ICMP;
	}
	return size < 0 ? PARSED_MALFORMED : PARSED_IP;
}

/* One test of a set of bits: hop-by-hop options, routing, fragment, authentication, options. */
INLINE bool is_extension_header(__u8 protocol)
{
	const __u64 headers = 1ULL << IPPROTO_HOPOPTS | 1ULL << IPPROTO_ROUTING |
			      1ULL << IPPROTO_FRAGMENT | 1ULL << IPPROTO_AH |
			      1ULL << IPPROTO_DSTOPTS;

	return headers >> (protocol & 63) & (protocol < 64);
}
