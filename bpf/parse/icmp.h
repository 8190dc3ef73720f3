/* The ICMP messages that belong to a connection: pings, and errors that quote a packet. */
#pragma once

#include "headers.h"

#define ICMP_HEADER 8

INLINE __u16 echo_reply(const struct packet *p)
{
	return p->flags & IS_IPV6 ? 129 : 0;
}

INLINE bool is_echo_request(const struct packet *p)
{
	return p->flags & HAS_ICMP && p->source_port == (p->flags & IS_IPV6 ? 128 : 8);
}

/* Unreachable, too big, time exceeded, or a parameter problem. */
INLINE bool is_icmp_error(const struct packet *p)
{
	__u16 type = p->source_port;

	return p->flags & IS_IPV6 ? type >= 1 && type <= 4 : type == 3 || type == 11 || type == 12;
}

INLINE bool says_unreachable(const struct packet *p)
{
	if (!(p->flags & HAS_ICMP))
		return false;
	return p->flags & IS_IPV6 ? p->source_port == 1 : p->source_port == 3 && p->port != 4;
}

/*
 * Returns whether an incoming error quotes TCP, UDP or a ping. Only the ports are read,
 * since a router need quote no more. It reads in place, for errors come in floods too.
 */
INLINE bool read_quoted(const struct xdp_md *ctx, const struct packet *error, struct packet *quoted)
{
	void *at = (void *)(long)ctx->data + error->transport_at % 256 + ICMP_HEADER;
	void *end = (void *)(long)ctx->data_end;
	const struct ipv6hdr *ip6 = at;
	const struct iphdr *ip = at;

	if (error->flags & IS_IPV6) {
		if ((at += sizeof(*ip6)) + sizeof(quoted->ports) > end)
			return false;
		quoted->flags = read_ipv6_addresses(quoted, ip6) | IS_IPV6;
		quoted->protocol = ip6->nexthdr;
	} else {
		if ((void *)(ip + 1) > end || (at += ip->ihl * 4) + sizeof(quoted->ports) > end)
			return false;
		read_ipv4_addresses(quoted, ip);
		quoted->protocol = ip->protocol;
	}
	if (quoted->protocol != error->protocol) {
		read_ports(quoted, at);
		return quoted->protocol == IPPROTO_TCP || quoted->protocol == IPPROTO_UDP;
	}
	read_icmp(quoted, at);
	quoted->flags |= HAS_ICMP;
	return is_echo_request(quoted);
}
