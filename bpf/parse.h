/* Turns a frame into a struct packet. */
#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include "packet.h"

#define MAX_VLAN_TAGS 4
#define MAX_EXTENSION_HEADERS 8
#define SMALL_FRAME 128 /* no driver cuts a frame so short, except after its headers */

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

/* The two functions that read an IP header return its payload's size, negative if it is broken. */

INLINE long read_ipv4(struct packet *p, const struct iphdr *ip, long header, long room)
{
	long total = bpf_ntohs(ip->tot_len) ?: room; /* zero in merged packets over 64 KiB */

	p->from.hi = __builtin_bswap64(ip->saddr);
	p->to.hi = __builtin_bswap64(ip->daddr);
	p->protocol = ip->protocol;
	p->hop_limit = ip->ttl;
	p->flags |= HAS_SOURCE;
	return UNLIKELY(total > room) ? -1 : total - header;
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
		if (UNLIKELY(size < 4))
			return PARSED_MALFORMED;
		p->source_port = bpf_ntohs(t->source_port);
		p->port = bpf_ntohs(t->port);
		p->flags |= HAS_PORTS;
		/* A fragment cut before its flags must not slip past a rule for SYNs. */
		if (protocol == IPPROTO_TCP &&
		    (size < (long)sizeof(*t) || (t->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN))
			p->flags |= IS_SYN;
		return PARSED_IP;
	}
	if (size >= 4 && protocol == (p->flags & IS_IPV6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP)) {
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
	size = read_ipv4(p, &ip, ip.ihl * 4, (long)p->length - at);
	if (ip.version != 4 || ip.ihl < 5 || size < 0)
		return PARSED_MALFORMED;
	if (ip.frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))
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

/* The usual frames: untagged, with the transport right after a plain IP header. */

struct usual_ipv4 {
	__u8 macs[2 * ETH_ALEN];
	__be16 type;
	struct iphdr ip;
	struct transport transport;
} __attribute__((packed, aligned(2)));

struct usual_ipv6 {
	__u8 macs[2 * ETH_ALEN];
	__be16 type;
	struct ipv6hdr ip;
	struct transport transport;
} __attribute__((packed, aligned(2)));

INLINE const struct usual_ipv4 *usual_ipv4(struct xdp_md *ctx)
{
	const struct usual_ipv4 *f = (void *)(long)ctx->data;

	if (LIKELY((void *)(f + 1) <= (void *)(long)ctx->data_end &&
		   f->type == bpf_htons(ETH_P_IP) && f->ip.version == 4 && f->ip.ihl == 5 &&
		   !(f->ip.frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))))
		return f;
	return NULL;
}

INLINE const struct usual_ipv6 *usual_ipv6(struct xdp_md *ctx)
{
	const struct usual_ipv6 *f = (void *)(long)ctx->data;

	if ((void *)(f + 1) <= (void *)(long)ctx->data_end && f->type == bpf_htons(ETH_P_IPV6) &&
	    !is_extension_header(f->ip.nexthdr))
		return f;
	return NULL;
}

/*
 * The length of the frame in all its buffers. Asking costs a call, which is
 * spared for the small frames that floods are made of. A driver that keeps
 * only headers in the first buffer shows itself by an IP length beyond it.
 */
INLINE __u64 frame_length(struct xdp_md *ctx, __u64 claimed)
{
	__u64 first = (void *)(long)ctx->data_end - (void *)(long)ctx->data;

	return LIKELY(claimed <= first && first < SMALL_FRAME) ? first : bpf_xdp_get_buff_len(ctx);
}

/* A trial brings its own length. Merged packets claim none. */
INLINE long measure(struct xdp_md *ctx, struct packet *p, __be16 ip_length, __u64 headers)
{
	if (LIKELY(!(p->flags & IS_TRIAL)))
		p->length = frame_length(ctx, (__u16)(bpf_ntohs(ip_length) - 1) + 1 + headers);
	return (long)p->length - ETH_HLEN;
}

INLINE enum parsed parse_ipv4(struct xdp_md *ctx, const struct usual_ipv4 *f, struct packet *p)
{
	long room = measure(ctx, p, f->ip.tot_len, ETH_HLEN);

	return read_transport(p, &f->transport,
			      read_ipv4(p, (const void *)f + ETH_HLEN, sizeof(f->ip), room));
}

INLINE enum parsed parse_ipv6(struct xdp_md *ctx, const struct usual_ipv6 *f, struct packet *p)
{
	long room = measure(ctx, p, f->ip.payload_len, ETH_HLEN + sizeof(f->ip));

	return read_transport(p, &f->transport, read_ipv6(p, (const void *)f + ETH_HLEN, room));
}

INLINE enum parsed parse(struct xdp_md *ctx, struct packet *p)
{
	const struct usual_ipv4 *ipv4;
	const struct usual_ipv6 *ipv6;

	if (LIKELY(ipv4 = usual_ipv4(ctx)))
		return parse_ipv4(ctx, ipv4, p);
	if ((ipv6 = usual_ipv6(ctx)))
		return parse_ipv6(ctx, ipv6, p);
	measure(ctx, p, 0, 0);
	return parse_by_copy(ctx, p);
}
