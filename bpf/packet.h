/* What is known of a packet, and what was decided about it. */
#pragma once

#include "base.h"

/* In host byte order. An IPv4 address is the top half of hi. */
struct address {
	__u64 hi;
	__u64 lo;
};

enum packet_flag {
	/* Set by the parser. */
	IS_IPV6 = 1 << 0,
	HAS_SOURCE = 1 << 1,
	HAS_PORTS = 1 << 2,
	HAS_ICMP = 1 << 3,
	IS_SYN = 1 << 4,

	/* Set by a trial. */
	IS_TRIAL = 1 << 5,
	IS_DRY = 1 << 6,
	IS_REPLAYED = 1 << 7,

	/* Learnt on the way. */
	IS_ADMIN = 1 << 8,
	SOCKET_CHECKED = 1 << 9,
	MET_OVERLOAD = 1 << 10,
	MET_FULL_TABLE = 1 << 11,
	IS_NEWCOMER = 1 << 12,
	IS_STRANGER = 1 << 13,
};

struct packet {
	struct address from;
	struct address to;
	__u64 now;
	__u32 length;
	__u16 source_port; /* or the ICMP type */
	__u16 port;	   /* or the ICMP code */
	__u32 flags;
	__u8 protocol;
	__u8 hop_limit;
	__u8 priority;
	__u8 tier;
};

/*
 * An IPv4 address or an IPv6 /64, in one word. IPv4 goes under a multicast
 * prefix, which is nobody's source.
 */
INLINE __u64 source_of(const struct packet *p)
{
	return p->flags & IS_IPV6 ? p->from.hi : 0xffffffff00000000 | p->from.hi >> 32;
}

/* Those below REASON_RULE_BAN are decided before any rule is, and the rest by one. */
enum reason {
	REASON_NOT_IP,
	REASON_ALLOW,
	REASON_MALFORMED,
	REASON_CONTROL,
	REASON_DENY,
	REASON_REPLY,
	REASON_BAN,

	REASON_RULE_BAN = 8,
	REASON_ACTION,
	REASON_SHED,
	REASON_SOURCE,
	REASON_SUBNET,
	REASON_RULE,
	REASON_CAPACITY,
	REASON_WITHIN,
};

enum fate {
	FATE_PASS,
	FATE_DROP,
	FATE_OBSERVE, /* passes, but would have been dropped */
};

struct verdict {
	__u64 delay; /* nanoseconds in the queue */
	__u16 row;   /* of the counters, which names the rule; 0 before any rule */
	__u16 limit; /* one more than the index of the limit that refused or queued */
	__u8 reason;
	__u8 fate;
	__u8 tier;
	__u8 queued;
};

/* Records a refusal, and returns whether it is carried out. */
INLINE bool refuse(struct verdict *v, enum reason reason, bool enforced)
{
	if (enforced || v->fate == FATE_PASS) {
		v->reason = reason;
		v->fate = enforced ? FATE_DROP : FATE_OBSERVE;
	}
	return enforced;
}
