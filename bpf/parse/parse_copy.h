/* Parses any frame, coming or going, by copying one header after another out of its buffers. */
#pragma once

#include <linux/if_ether.h>
#include "../common/trial.h"
#include "headers.h"

#define MAX_VLAN_TAGS 4
#define MAX_EXTENSION_HEADERS 8
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define IPV6_MORE_FRAGMENTS 0x0001

/* One of the first two is set. The compiler knows which, so the choice costs nothing. */
struct buffers {
	struct xdp_md *xdp;
	struct __sk_buff *skb;
	bool outgoing;
	enum bpf_hdr_start_off origin; /* of offsets into the skb */
};

INLINE bool copy(struct buffers b, __u32 at, void *to, __u32 size)
{
	if (b.outgoing)
		return !bpf_skb_load_bytes_relative(b.skb, at, to, size, b.origin);
	return !bpf_xdp_load_bytes(b.xdp, at, to, size);
}

INLINE enum parsed copy_transport(struct buffers b, struct packet *p, __u32 at, long size)
{
	struct transport t __attribute__((aligned(4))) = {};

	p->transport_at = at;
	/* An outgoing datagram may have nothing but its headers in the first buffer. */
	if (p->protocol == IPPROTO_TCP && size >= (long)sizeof(t)) {
		if (!copy(b, at, &t, sizeof(t)))
			return PARSED_MALFORMED;
	} else if (size >= 4 && !copy(b, at, &t, 4)) {
		return PARSED_MALFORMED;
	}
	return read_transport(p, &t, size);
}

INLINE enum parsed copy_ipv4(struct buffers b, struct packet *p, __u32 at)
{
	struct iphdr ip;
	long size;

	if (!copy(b, at, &ip, sizeof(ip)))
		return PARSED_MALFORMED;
	p->ip_at = at;
	size = read_ipv4(p, &ip, ip.ihl * 4, (long)p->length - at);
	if (ip.version != 4 || ip.ihl < 5 || size < 0)
		return PARSED_MALFORMED;
	return copy_transport(b, p, at + ip.ihl * 4, size);
}

struct extension_header {
	__u8 next;
	__u8 length;
	__be16 fragment;
	__be32 fragment_id;
};

/* Returns the length of the extension header, or 0 if it is cut off. */
INLINE long copy_extension(struct buffers b, struct packet *p, __u32 at)
{
	struct extension_header header;
	__u8 kind = p->protocol;

	if (!copy(b, at, &header, sizeof(header)))
		return 0;
	p->protocol = header.next;
	if (kind != IPPROTO_FRAGMENT)
		return sizeof(header) + header.length * (kind == IPPROTO_AH ? 4 : 8);
	if (header.fragment & bpf_htons(IPV6_FRAGMENT_OFFSET | IPV6_MORE_FRAGMENTS))
		mark_fragment(p, header.fragment_id,
			      header.fragment & bpf_htons(IPV6_FRAGMENT_OFFSET));
	return sizeof(header);
}

INLINE enum parsed copy_ipv6(struct buffers b, struct packet *p, __u32 at)
{
	struct ipv6hdr ip __attribute__((aligned(8)));
	long size;

	if (!copy(b, at, &ip, sizeof(ip)))
		return PARSED_MALFORMED;
	p->ip_at = at;
	size = read_ipv6(p, &ip, (long)p->length - at);
	at += sizeof(ip);

	/* Linux 6.1 refuses the loop that clang would make of this. */
#pragma unroll
	for (int i = 0; i < MAX_EXTENSION_HEADERS && is_extension_header(p->protocol); i++) {
		long length = copy_extension(b, p, at);

		if (!length || length > size)
			return PARSED_MALFORMED;
		if (p->flags & IS_LATER_FRAGMENT)
			return PARSED_IP;
		at += length;
		size -= length;
	}
	if (is_extension_header(p->protocol))
		return PARSED_MALFORMED;
	return copy_transport(b, p, at, size);
}

INLINE bool is_vlan_tag(__be16 type)
{
	return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD) ||
	       type == bpf_htons(ETH_P_QINQ1);
}

/* Returns where the frame's VLAN tags end, and the type there: a tag's if they are too many. */
INLINE __u32 skip_tags(struct buffers b, __be16 *type)
{
	__u32 at = 2 * ETH_ALEN;

#pragma unroll
	for (int tags = 0; tags <= MAX_VLAN_TAGS; tags++, at += 4) {
		if (!copy(b, at, type, sizeof(*type)))
			*type = 0;
		if (!is_vlan_tag(*type))
			break;
	}
	return at + sizeof(*type);
}

INLINE enum parsed copy_ip(struct buffers b, struct packet *p, __be16 type, __u32 at)
{
	if (type == bpf_htons(ETH_P_IP))
		return copy_ipv4(b, p, at);
	if (type == bpf_htons(ETH_P_IPV6))
		return copy_ipv6(b, p, at);
	return is_vlan_tag(type) ? PARSED_MALFORMED : PARSED_NOT_IP;
}

GLOBAL int copy_incoming_ip(struct xdp_md *ctx, struct packet *p, __u32 type, __u32 at)
{
	return p ? copy_ip((struct buffers){ .xdp = ctx }, p, type, at) : PARSED_NOT_IP;
}

/* A trial's frame may be only the start of a longer one. */
INLINE __u32 whole_length(struct xdp_md *ctx, __u32 flags)
{
	const struct trial *trial = flags & IS_TRIAL ? trial_of(ctx) : NULL;

	return trial ? trial->length : bpf_xdp_get_buff_len(ctx);
}

/* It begins anew, since parse.h may have given up halfway. */
INLINE enum parsed parse_by_copy(struct xdp_md *ctx, struct packet *p)
{
	__be16 type;
	__u32 at = skip_tags((struct buffers){ .xdp = ctx }, &type);

	*p = (struct packet){ .now = p->now,
			      .flags = p->flags,
			      .length = whole_length(ctx, p->flags) };
	return copy_incoming_ip(ctx, p, type, at);
}
