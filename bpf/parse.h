/* Turns a frame into a struct packet. */
#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include "packet.h"

#define MAX_VLAN_TAGS 4
#define MAX_EXTENSION_HEADERS 8

#define IPV4_FRAGMENT_OFFSET 0x1fff
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define TCP_SYN 0x02
#define TCP_ACK 0x10

enum parsed {
	PARSED_IP,
	PARSED_NOT_IP,
	PARSED_MALFORMED,
};

/* As much of TCP, UDP or ICMP as any decision needs. */
struct transport {
	__be16 source_port;
	__be16 port;
	__u8 unused[9];
	__u8 tcp_flags;
};

/* The two functions that read an IP header return its payload's size, or -1 if it is broken. */

INLINE long read_ipv4(struct packet *p, const struct iphdr *ip, long room)
{
	long header = ip->ihl * 4;
	long total = bpf_ntohs(ip->tot_len) ?: room; /* zero in merged packets over 64 KiB */

	p->from.hi = (__u64)bpf_ntohl(ip->saddr) << 32;
	p->to.hi = (__u64)bpf_ntohl(ip->daddr) << 32;
	p->protocol = ip->protocol;
	p->hop_limit = ip->ttl;
	p->flags |= HAS_SOURCE;
	if (ip->version != 4 || ip->ihl < 5 || total < header || total > room)
		return -1;
	return total - header;
}

INLINE long read_ipv6(struct packet *p, const struct ipv6hdr *ip, long room)
{
	const __be64 *addresses = (const void *)&ip->saddr;
	long left = room - sizeof(*ip);
	long payload = bpf_ntohs(ip->payload_len) ?: left; /* zero in jumbograms */

	p->from.hi = bpf_be64_to_cpu(addresses[0]);
	p->from.lo = bpf_be64_to_cpu(addresses[1]);
	p->to.hi = bpf_be64_to_cpu(addresses[2]);
	p->to.lo = bpf_be64_to_cpu(addresses[3]);
	p->protocol = ip->nexthdr;
	p->hop_limit = ip->hop_limit;
	p->flags |= HAS_SOURCE | IS_IPV6;
	return ip->version != 6 || payload > left ? -1 : payload;
}

/* Only the first size bytes of t belong to the packet. */
INLINE enum parsed read_transport(struct packet *p, const struct transport *t, long size)
{
	__u8 protocol = p->protocol;

	if (LIKELY(protocol == IPPROTO_UDP || protocol == IPPROTO_TCP)) {
		if (size < 4)
			return PARSED_MALFORMED;
		p->source_port = bpf_ntohs(t->source_port);
		p->port = bpf_ntohs(t->port);
		p->flags |= HAS_PORTS;
		/* A fragment cut before its flags must not slip past a rule for SYNs. */
		if (protocol == IPPROTO_TCP &&
		    (size < (long)sizeof(*t) || (t->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN))
			p->flags |= IS_SYN;
	} else if (size >= 4 && protocol == (p->flags & IS_IPV6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP)) {
		p->source_port = bpf_ntohs(t->source_port) >> 8;
		p->port = bpf_ntohs(t->source_port) & 0xff;
		p->flags |= HAS_ICMP;
	}
	return size < 0 ? PARSED_MALFORMED : PARSED_IP;
}

INLINE enum parsed load_transport(struct xdp_md *ctx, struct packet *p, __u32 at, long size)
{
	struct transport t = {};

	if (size >= (long)sizeof(t)) {
		if (bpf_xdp_load_bytes(ctx, at, &t, sizeof(t)))
			return PARSED_MALFORMED;
	} else if (size >= 4 && bpf_xdp_load_bytes(ctx, at, &t, 4)) {
		return PARSED_MALFORMED;
	}
	return read_transport(p, &t, size);
}

INLINE enum parsed load_ipv4(struct xdp_md *ctx, struct packet *p, __u32 at)
{
	struct iphdr ip;
	long size;

	if (bpf_xdp_load_bytes(ctx, at, &ip, sizeof(ip)))
		return PARSED_MALFORMED;
	size = read_ipv4(p, &ip, (long)p->length - at);
	if (size >= 0 && ip.frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))
		return PARSED_IP;
	return load_transport(ctx, p, at + ip.ihl * 4, size);
}

INLINE bool is_extension_header(__u8 protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS ||
	       protocol == IPPROTO_AH;
}

INLINE enum parsed load_ipv6(struct xdp_md *ctx, struct packet *p, __u32 at)
{
	struct ipv6hdr ip __attribute__((aligned(8)));
	long size;

	if (bpf_xdp_load_bytes(ctx, at, &ip, sizeof(ip)))
		return PARSED_MALFORMED;
	size = read_ipv6(p, &ip, (long)p->length - at);
	at += sizeof(ip);

	/* Linux 6.1 refuses the loop that clang would make of this. */
#pragma unroll
	for (int i = 0; i < MAX_EXTENSION_HEADERS && is_extension_header(p->protocol); i++) {
		struct {
			__u8 next;
			__u8 length;
			__be16 fragment;
		} header;
		__u8 kind = p->protocol;
		long length = 8;

		if (bpf_xdp_load_bytes(ctx, at, &header, sizeof(header)))
			return PARSED_MALFORMED;
		if (kind != IPPROTO_FRAGMENT)
			length += header.length * (kind == IPPROTO_AH ? 4 : 8);
		if (length > size)
			return PARSED_MALFORMED;
		p->protocol = header.next;
		if (kind == IPPROTO_FRAGMENT && header.fragment & bpf_htons(IPV6_FRAGMENT_OFFSET))
			return PARSED_IP;
		at += length;
		size -= length;
	}
	if (is_extension_header(p->protocol))
		return PARSED_MALFORMED;
	return load_transport(ctx, p, at, size);
}

/* Parses any frame. It copies each header, since one may lie beyond the first buffer. */
GLOBAL int parse_by_copy(struct xdp_md *ctx, struct packet *p)
{
	__u32 at = 2 * ETH_ALEN;

	if (!p)
		return PARSED_NOT_IP;
#pragma nounroll
	for (int tags = 0; tags <= MAX_VLAN_TAGS; tags++, at += 4) {
		__be16 type;

		if (bpf_xdp_load_bytes(ctx, at, &type, sizeof(type)))
			return PARSED_NOT_IP;
		if (type == bpf_htons(ETH_P_IP))
			return load_ipv4(ctx, p, at + sizeof(type));
		if (type == bpf_htons(ETH_P_IPV6))
			return load_ipv6(ctx, p, at + sizeof(type));
		if (type != bpf_htons(ETH_P_8021Q) && type != bpf_htons(ETH_P_8021AD) &&
		    type != bpf_htons(ETH_P_QINQ1))
			return PARSED_NOT_IP;
	}
	return PARSED_MALFORMED;
}

/* Reads the usual frames in place: untagged, with the transport right after a plain IP header. */
INLINE enum parsed parse(struct xdp_md *ctx, struct packet *p)
{
	void *end = (void *)(long)ctx->data_end;
	struct ethhdr *eth = (void *)(long)ctx->data;
	struct iphdr *ipv4 = (void *)(eth + 1);
	struct ipv6hdr *ipv6 = (void *)(eth + 1);
	struct transport *after_ipv4 = (void *)(ipv4 + 1), *after_ipv6 = (void *)(ipv6 + 1);
	long room = (long)p->length - sizeof(*eth);

	if (UNLIKELY((void *)(after_ipv4 + 1) > end))
		return parse_by_copy(ctx, p);
	if (LIKELY(eth->h_proto == bpf_htons(ETH_P_IP) && ipv4->ihl == 5 &&
		   !(ipv4->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))))
		return read_transport(p, after_ipv4, read_ipv4(p, ipv4, room));
	if (eth->h_proto == bpf_htons(ETH_P_IPV6) && (void *)(after_ipv6 + 1) <= end &&
	    !is_extension_header(ipv6->nexthdr))
		return read_transport(p, after_ipv6, read_ipv6(p, ipv6, room));
	return parse_by_copy(ctx, p);
}

/*
 * The length of the frame in all its buffers. Asking costs a call, which is
 * spared for the small frames that floods are made of: a driver that keeps
 * only headers in the first buffer shows itself by an IP length beyond it.
 */
INLINE __u32 frame_length(struct xdp_md *ctx)
{
	void *start = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end;
	struct ethhdr *eth = start;
	struct iphdr *ip = (void *)(eth + 1);
	__u64 length = end - start;

	if (LIKELY((void *)(ip + 1) <= end && length < 128 && eth->h_proto == bpf_htons(ETH_P_IP) &&
		   bpf_ntohs(ip->tot_len) - 1ULL < length - sizeof(*eth)))
		return length;
	return bpf_xdp_get_buff_len(ctx);
}
