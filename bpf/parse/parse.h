/*
 * Reads the usual frame in place: up to two VLAN tags, a plain IP header, and
 * right after it TCP, UDP or ICMP. Any other is left to parse_copy.h.
 */
#pragma once

#include "parse_copy.h"

#define SMALL_FRAME 128 /* no driver cuts a frame so short, except after its headers */
#define PLAIN_IPV4 0x45 /* the version, and a header of five words */
#define LEAST_TCP 20
#define LEAST_UDP 8

/* Both begin at the frame's last type field. */

struct usual_ipv4 {
	__be16 type;
	struct iphdr ip;
	struct transport transport;
} __attribute__((packed, aligned(2)));

struct usual_ipv6 {
	__be16 type;
	struct ipv6hdr ip;
	struct transport transport;
} __attribute__((packed, aligned(2)));

/* Takes the flags so far, so that they are stored once. */
INLINE bool read_usual_transport(struct packet *p, const struct transport *t, __u8 protocol,
				 __u64 size, __u32 flags)
{
	p->protocol = protocol;
	if (protocol == IPPROTO_TCP) {
		if (UNLIKELY(size < LEAST_TCP))
			return false;
		flags ^= HAS_PORTS | read_tcp(p, t, t->tcp_flags & TCP_FLAGS);
	} else if (UNLIKELY(size < LEAST_UDP)) {
		return false;
	} else if (LIKELY(protocol == IPPROTO_UDP)) {
		read_udp(p, t, size);
		flags ^= HAS_PORTS;
	} else {
		if (protocol != (flags & IS_IPV6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
			return false;
		read_icmp(p, t);
		p->flags = flags ^ HAS_ICMP;
		return true;
	}
	read_ports(p, t);
	p->flags = flags;
	return true;
}

INLINE bool read_usual_ipv4(const struct usual_ipv4 *f, struct packet *p, __u64 room, __u32 flags)
{
	const struct iphdr *ip = (const void *)f + sizeof(f->type);
	__u64 total = bpf_ntohs(ip->tot_len);

	if (UNLIKELY(*(const __u8 *)ip != PLAIN_IPV4) || UNLIKELY(is_fragment(ip)) ||
	    UNLIKELY(total > room) || UNLIKELY(total < sizeof(*ip)))
		return false;
	read_ipv4_addresses(p, ip);
	p->ip_length = total;
	return read_usual_transport(p, &f->transport, ip->protocol, total - sizeof(*ip),
				    flags ^ HAS_SOURCE);
}

INLINE bool read_usual_ipv6(const struct usual_ipv6 *f, struct packet *p, __u64 room, __u32 flags)
{
	const struct ipv6hdr *ip = (const void *)f + sizeof(f->type);
	__u64 payload = bpf_ntohs(ip->payload_len);

	if (UNLIKELY(ip->version != 6) || UNLIKELY(payload + sizeof(*ip) > room))
		return false;
	flags ^= read_ipv6_addresses(p, ip);
	p->ip_length = payload + sizeof(*ip);
	return read_usual_transport(p, &f->transport, ip->nexthdr, payload,
				    flags ^ (HAS_SOURCE | IS_IPV6));
}

/* Asking for the length of all buffers costs a call, which a flood's small frames are spared. */
INLINE void measure(struct xdp_md *ctx, struct packet *p, __u32 flags)
{
	if (UNLIKELY((p->length & -SMALL_FRAME) | (flags & IS_TRIAL)))
		p->length = whole_length(ctx, flags);
}

/*
 * Returns whether the frame was usual. The flags are changed by exclusive or, which
 * keeps them unknown to the verifier. Else it would check all that follows once for
 * each kind of frame.
 */
INLINE bool parse_in_place(struct xdp_md *ctx, struct packet *p, __u32 flags)
{
	void *data = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end;
	const __be16 *type = data + 2 * ETH_ALEN;
	__u64 at = ETH_HLEN, first = end - data;
	bool usual;

	if (UNLIKELY((void *)type + sizeof(struct usual_ipv4) > end))
		return false;
	if (UNLIKELY(*type != bpf_htons(ETH_P_IP) && *type != bpf_htons(ETH_P_IPV6))) {
		if (!is_vlan_tag(*type))
			return false;
		at += type[2] != bpf_htons(ETH_P_IP) && is_vlan_tag(type[2]) ? 8 : 4;
		OPAQUE(at);
		type = data + at - sizeof(*type);
		if ((void *)type + sizeof(struct usual_ipv4) > end)
			return false;
	}
	p->length = first;
	p->ip_at = at;
	if (*type == bpf_htons(ETH_P_IP)) {
		p->transport_at = at + sizeof(struct iphdr);
		usual = read_usual_ipv4((const void *)type, p, first - at, flags);
	} else {
		p->transport_at = at + sizeof(struct ipv6hdr);
		usual = LIKELY(*type == bpf_htons(ETH_P_IPV6)) &&
			LIKELY((void *)type + sizeof(struct usual_ipv6) <= end) &&
			read_usual_ipv6((const void *)type, p, first - at, flags);
	}
	if (LIKELY(usual))
		measure(ctx, p, flags);
	return usual;
}

/* Returns whether the frame was usual. Clears only what parse_in_place may leave unset. */
INLINE bool parse(struct xdp_md *ctx, struct packet *p, __u32 flags)
{
	__builtin_memset(&p->ports, 0, sizeof(*p) - __builtin_offsetof(struct packet, ports));
	p->from.lo = p->to.lo = 0;
	if (LIKELY(parse_in_place(ctx, p, flags)))
		return true;
	*p = (struct packet){ .now = p->now, .flags = flags };
	return false;
}
