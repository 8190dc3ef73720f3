/* What is known of a packet, and what was decided about it. */
#pragma once

#include "base.h"

/* In host byte order. An IPv4 address is the top half of hi. */
struct address {
	__u64 hi;
	__u64 lo;
};

enum packet_flag {
	/* Set by the parser. The first two make up the address's kind. */
	IS_IPV6 = 1 << 0,
	IS_OWN_SOURCE = 1 << 1, /* an IPv6 address whose /64 is shared with strangers */
	HAS_SOURCE = 1 << 2,
	HAS_PORTS = 1 << 3,
	HAS_ICMP = 1 << 4,

	/* Set by a trial. */
	IS_TRIAL = 1 << 5,
	IS_DRY = 1 << 6,
	IS_REPLAYED = 1 << 7,

	/* Set by the parser too. */
	IS_TCP = 1 << 8, /* with a TCP header, unlike a later fragment */
	IS_SYN = 1 << 9,
	IS_FIRST_FRAGMENT = 1 << 10,
	IS_LATER_FRAGMENT = 1 << 11,

	/* Learnt on the way. */
	IS_ADMIN = 1 << 12,
	IS_ESTABLISHED = 1 << 13,
	IS_OWED = 1 << 14, /* a later fragment whose first was let in */
	HAS_RANK = 1 << 15,
	IS_PROVEN = 1 << 16, /* its source has shown that it gets our packets */
	HAS_GROWN = 1 << 17, /* plainly: see ranks.h */
	MET_OVERLOAD = 1 << 18,
	MET_FULL_TABLE = 1 << 19,
	IS_NEWCOMER = 1 << 20,
	MUST_QUEUE = 1 << 21,
	IS_SAMPLED = 1 << 22,
	WANTS_COOKIE = 1 << 23,
	LOST_COOKIE = 1 << 24,	 /* its flow was sent one, which did not come back */
	IS_COUNTED = 1 << 25,	 /* among its service's kinds */
	FOUND_CALM = 1 << 26,	 /* it was let in, and met no overload */
	RANK_WAS_MOOT = 1 << 27, /* the limit that refused it has no ranks */
	IS_QUERY = 1 << 28,	 /* a sound one: see queries.h */
	MAY_TRUNCATE = 1 << 29,
};

enum address_kind {
	ADDRESS_KINDS = 4, /* indexed by IS_IPV6 | IS_OWN_SOURCE */
};

enum tcp_flag {
	TCP_FIN = 0x01,
	TCP_SYN = 0x02,
	TCP_RST = 0x04,
	TCP_PSH = 0x08,
	TCP_ACK = 0x10,
	TCP_FLAGS = 0x3f, /* all but those of ECN */
};

struct packet {
	struct address from;
	struct address to;
	__u64 now;
	__u32 length; /* of the frame */
	__u32 flags;

	union {
		struct {
			__u16 port;	   /* or the ICMP code */
			__u16 source_port; /* or the ICMP type */
		};
		__u32 ports;
	};
	__u8 protocol;
	__u8 hop_limit;
	__u8 tcp_offset; /* as in the header, in the top four bits */
	__u8 tcp_flags;
	union {
		struct {
			__be32 sequence;
			__be32 acknowledged;
		};
		__u64 domain; /* of a datagram, for the limit that is being asked */
	};

	__u32 ip_length;
	__u16 ip_at;
	__u16 transport_at;
	__u32 fragment_id;

	__u8 first_byte; /* of a datagram's payload; for TCP, the header's size and flags */
	__u8 priority;
	__u8 rank;
	__u8 history;
	__u32 score;
	__u32 recent;	/* what its source sent before it: see memory.h */
	__u32 pause_ms; /* since its source's last packet */
	__u32 now_ms;	/* once it is ranked */
	union {
		__u32 listing; /* of its source, until it has a rule */
		__u64 delay;   /* nanoseconds in the queue */
	};
};

/*
 * The source in one word. An IPv4 address goes below 32 set bits. As IPv6 that would be
 * multicast, which is never a source, so the two families cannot collide.
 */
INLINE __u64 source_of(const struct packet *p)
{
	if (!(p->flags & IS_IPV6))
		return 0xffffffff00000000 | p->from.hi >> 32;
	return UNLIKELY(p->flags & IS_OWN_SOURCE) ? p->from.hi ^ mix(p->from.lo) : p->from.hi;
}

/* The source's /8, /16 or /24, for 1, 2 or 3 bytes. In IPv6 a prefix is twice as long. */
INLINE __u64 prefix_of(const struct packet *p, int bytes)
{
	return p->from.hi >> (64 - (8 * bytes << (p->flags & IS_IPV6)));
}

/* The bytes from the transport header to the end of the IP packet, without Ethernet's padding. */
INLINE long transport_size(const struct packet *p)
{
	return (long)p->ip_length + p->ip_at - p->transport_at;
}

/* Each half has room for ROW_REASONS, which counters.h checks. */
enum reason {
	/* Decided before any rule is. */
	REASON_NOT_IP,
	REASON_ALLOW,
	REASON_MALFORMED,
	REASON_CONTROL,
	REASON_DENY,
	REASON_REPLY,
	REASON_BAN,
	REASON_TUNNEL,
	END_OF_HOST_REASONS,

	FIRST_RULE_REASON = 32,
	REASON_RULE_BAN = FIRST_RULE_REASON,
	REASON_ACTION,
	REASON_SHED,
	REASON_SOURCE,
	REASON_SUBNET,
	REASON_RULE,
	REASON_CAPACITY,
	REASON_WITHIN,
	REASON_DESTINATION,
	REASON_COOKIE,
	REASON_FRAGMENT,
	REASON_CONNECTIONS,
	REASON_DOMAIN,
	REASON_TRUNCATED,
	END_OF_RULE_REASONS,
};

enum fate {
	FATE_PASS,
	FATE_DROP,
	FATE_OBSERVE, /* passes, but would have been dropped */
};

/* One word, so that it is set at once. */
struct verdict {
	__u16 row;   /* of the counters, which names the rule; 0 before any rule */
	__u16 rule;  /* its index in the generation */
	__u16 limit; /* one more than the index of the limit that refused */
	__u8 reason;
	__u8 fate;
} __attribute__((aligned(8)));

INLINE void pass(struct verdict *v, enum reason reason)
{
	if (LIKELY(v->fate == FATE_PASS))
		v->reason = reason;
}

/* Records a refusal, and returns whether it is carried out. */
INLINE bool refuse(struct verdict *v, enum reason reason, bool enforced)
{
	if (LIKELY(enforced) || v->fate == FATE_PASS) {
		v->reason = reason;
		v->fate = enforced ? FATE_DROP : FATE_OBSERVE;
	}
	return enforced;
}
