/*
 * Fields are the numbers in a packet that a condition can ask about. A table
 * over fields has an entry for every value of each, and then one for a packet
 * that lacks the field. Rules are matched with such a table.
 */
#pragma once

#include "../common/packet.h"

/* Where each field's entries begin. */
enum field_layout {
	AT_PROTOCOL = 0,
	AT_TCP_FLAGS = AT_PROTOCOL + 256 + 1,
	AT_TTL = AT_TCP_FLAGS + TCP_FLAGS + 1 + 1,
	AT_ICMP_TYPE = AT_TTL + 256 + 1, /* ICMPv6's follow ICMP's */
	AT_FRAGMENT = AT_ICMP_TYPE + 512 + 1,
	AT_PORT = AT_FRAGMENT + 2 + 1,
	AT_SOURCE_PORT = AT_PORT + 65536 + 1,
	AT_LENGTH = AT_SOURCE_PORT + 65536 + 1,
	AT_QUERY_TYPE = AT_LENGTH + 65536 + 1,
	FIELD_ENTRIES = AT_QUERY_TYPE + 65536 + 1,

	FIELDS = 8, /* without the type of a query, which queries.h looks up */
	SMALL_FIELD_ENTRIES = AT_TTL,
	PATTERN_BYTES = 16,
};

/* Most rules ask only about the small fields and the ports, and pay for no others. */
#define EACH_SMALL_FIELD(use, p)          \
	use(AT_PROTOCOL + (p)->protocol); \
	use((p)->flags &IS_TCP ? AT_TCP_FLAGS + ((p)->tcp_flags & TCP_FLAGS) : AT_TTL - 1)

#define EACH_PORT_FIELD(use, p)                         \
	if (LIKELY((p)->flags & HAS_PORTS)) {           \
		use(AT_PORT + (p)->port);               \
		use(AT_SOURCE_PORT + (p)->source_port); \
	} else {                                        \
		use(AT_SOURCE_PORT - 1);                \
		use(AT_LENGTH - 1);                     \
	}

#define EACH_RARE_FIELD(use, p)                                                      \
	use(AT_TTL + (p)->hop_limit);                                                \
	use(icmp_entry(p));                                                          \
	use(AT_FRAGMENT + !!((p)->flags & (IS_FIRST_FRAGMENT | IS_LATER_FRAGMENT))); \
	use(length_entry(p))

/* The two functions below mask what cannot be larger, for the verifier's sake. */

INLINE __u64 length_entry(const struct packet *p)
{
	__u64 length = MIN(p->ip_length, 0xffff);

	OPAQUE(length);
	return AT_LENGTH + (length & 0xffff);
}

INLINE __u64 icmp_entry(const struct packet *p)
{
	__u64 type = (p->flags & IS_IPV6) * 256 + p->source_port;

	OPAQUE(type);
	return p->flags & HAS_ICMP ? AT_ICMP_TYPE + (type & 511) : AT_FRAGMENT - 1;
}

/* Bytes to find after the TCP or UDP header, in the order of memory. */
struct pattern {
	__u64 value[PATTERN_BYTES / 8];
	__u64 mask[PATTERN_BYTES / 8];
	__u32 offset;
	__u32 size; /* 0 if there is no such condition */
};

GLOBAL int has_pattern(struct xdp_md *ctx, const struct packet *p, const struct pattern *pattern)
{
	__u64 bytes[PATTERN_BYTES / 8] = {}, at, size;

	if (!p || !pattern || !(p->flags & HAS_PORTS))
		return false;
	at = (p->flags & IS_TCP ? p->tcp_offset >> 4 << 2 : 8) + pattern->offset;
	/* Changes nothing, but shows the verifier that the size is from 1 to 16. */
	size = ((pattern->size - 1) & (PATTERN_BYTES - 1)) + 1;
	if ((long)(at + size) > transport_size(p) ||
	    bpf_xdp_load_bytes(ctx, p->transport_at + at, bytes, size))
		return false;
	return (bytes[0] & pattern->mask[0]) == pattern->value[0] &&
	       (bytes[1] & pattern->mask[1]) == pattern->value[1];
}
