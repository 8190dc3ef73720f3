/*
 * Turns an incoming frame into a struct packet. The usual one is read in place:
 * up to two VLAN tags, a plain IP header, and the transport right after it.
 */
#pragma once

#include "parse_copy.h"

#define TAGS_IN_PLACE 2
#define SMALL_FRAME 128 /* no driver cuts a frame so short, except after its headers */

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

/*
 * Sets the length of the frame in all its buffers. Asking costs a call, which
 * is spared for the small frames that floods are made of. A driver that keeps
 * only headers in the first buffer shows itself by an IP length beyond it.
 * Merged packets claim no length, and a trial brings its own.
 */
INLINE void measure(struct xdp_md *ctx, struct packet *p, __u64 first, __be16 claimed, __u64 before)
{
	if (UNLIKELY(p->flags & IS_TRIAL))
		return;
	if (LIKELY(first < SMALL_FRAME && (__u16)(bpf_ntohs(claimed) - 1) + before < first))
		p->length = first;
	else
		p->length = bpf_xdp_get_buff_len(ctx);
}

INLINE enum parsed parse_ipv4(struct xdp_md *ctx, const struct usual_ipv4 *f, struct packet *p,
			      __u64 first, __u64 at)
{
	const struct iphdr *ip = (const void *)f + sizeof(f->type);

	measure(ctx, p, first, ip->tot_len, at);
	p->ip_at = at;
	p->transport_at = at + sizeof(*ip);
	return read_transport(p, &f->transport, read_ipv4(p, ip, sizeof(*ip), p->length - at));
}

INLINE enum parsed parse_ipv6(struct xdp_md *ctx, const struct usual_ipv6 *f, struct packet *p,
			      __u64 first, __u64 at)
{
	const struct ipv6hdr *ip = (const void *)f + sizeof(f->type);

	measure(ctx, p, first, ip->payload_len, at + sizeof(*ip));
	p->ip_at = at;
	p->transport_at = at + sizeof(*ip);
	return read_transport(p, &f->transport, read_ipv6(p, ip, p->length - at));
}

INLINE enum parsed parse(struct xdp_md *ctx, struct packet *p)
{
	void *data = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end;
	const __be16 *type = data + 2 * ETH_ALEN;
	const __u8 plain_ipv4 = 0x45; /* the version, and a header of five words */
	__u64 at = ETH_HLEN;

	if (UNLIKELY((void *)type + sizeof(struct usual_ipv4) > end))
		return parse_by_copy(ctx, p);
	if (*type != bpf_htons(ETH_P_IP) && *type != bpf_htons(ETH_P_IPV6)) {
		if (UNLIKELY(!is_vlan_tag(*type)))
			return parse_by_copy(ctx, p);
		at += type[2] != bpf_htons(ETH_P_IP) && is_vlan_tag(type[2]) ? 4 * TAGS_IN_PLACE
									     : 4;
		OPAQUE(at);
		type = data + at - sizeof(*type);
		if (UNLIKELY((void *)type + sizeof(struct usual_ipv4) > end))
			return parse_by_copy(ctx, p);
	}
	if (*type == bpf_htons(ETH_P_IP) && LIKELY(*(const __u8 *)(type + 1) == plain_ipv4))
		return parse_ipv4(ctx, (const void *)type, p, end - data, at);
	if (LIKELY(*type == bpf_htons(ETH_P_IPV6) &&
		   (void *)type + sizeof(struct usual_ipv6) <= end &&
		   !is_extension_header(((const struct usual_ipv6 *)type)->ip.nexthdr)))
		return parse_ipv6(ctx, (const void *)type, p, end - data, at);
	return parse_by_copy(ctx, p);
}
