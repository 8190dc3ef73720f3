/*
 * Connections, as they look on the wire. The program in outgoing.h notes each as
 * the host sends on it, so containers, routed hosts and bridged guests count like
 * the host's own sockets. This is their table, which belonging.h consults.
 *
 * Only what the host sends gives a connection time and credit. Incoming packets
 * use the credit up, so a peer alone cannot keep one alive.
 */
#pragma once

#include "../common/generation.h"
#include "../parse/icmp.h"
#include "heard.h"

enum connection_state {
	NO_CONNECTION,
	ANSWERING,   /* the host sent a SYN-ACK, which anyone can provoke */
	OPEN,	     /* or opening, if the host sent the SYN */
	FIN_SENT,    /* by the host */
	ASKING,	     /* UDP from a client's port */
	SPOKE_FIRST, /* UDP from a port that the host serves, or a ping */
	SERVED_PORT, /* no connection, but a note that the host answers strangers at this port */
};

enum connection_layout {
	FULL_CREDIT = 65535, /* a TCP window of 90 MB */
	SMALL_CREDIT = 8,
	RESERVED_CREDIT = 4,
	OPEN_SECONDS = 24 * 60 * 60,
	ASKING_SECONDS = 30,
	ENDED_SECONDS = 5,
	REVIVED_SECONDS = 2,
	OPENING_BITS = 13,
	OPENING_TICK_SHIFT = 34, /* 17 s, which outlasts an entry of SPOKE_FIRST */
};

enum connection_flag {
	OPENED_HERE = 1 << 0,
	FIN_ACKNOWLEDGED = 1 << 1,
	FIN_RECEIVED = 1 << 2,
	OPENER_GUESSED = 1 << 3, /* from the ports, since the start was not seen */
	IS_STREAM = 1 << 4,	 /* a guest has gone on sending UDP */
	HAS_SLOT = 1 << 5,	 /* or needs none: see connection_limit.h */
	AWAITS_ANSWER =
		1 << 6, /* it has a slot, and the host has sent data since the peer last spoke */
};

/*
 * UDP has no use for awaited, and keeps there the turns that are left, or when its socket
 * was last looked for.
 */
struct connection {
	__u32 check;	    /* more of the hash */
	__u32 expiry;	    /* in seconds */
	__u16 credit;	    /* packets that may still come */
	__u16 awaited;	    /* low bits: the ACK of the host's SYN-ACK or FIN, then the next data */
	__u16 acknowledged; /* the host's last acknowledgement, folded; 0 if none was seen */
	__u8 state;	    /* outgoing packets write this byte */
	__u8 flags;	    /* and incoming ones this, but for AWAITS_ANSWER */
};

struct connection_set {
	struct connection entries[SET_WAYS];
};

struct connection_block {
	struct tags tags[BLOCK_SETS];
	struct connection_set sets[BLOCK_SETS];
};

/* The loader makes the map as large as the host's memory warrants, and sets the mask to match. */
DIRECT_MAP(connections, struct connection_block)
const volatile __u32 connection_block_mask;

/* What has ever happened at a UDP port. */
enum port_history {
	SPOKEN_FROM = 1 << 0,	  /* the host asked a question, so any flow may have an entry */
	GIVEN_TO_CLIENT = 1 << 1, /* by the kernel, so no server held the port then */
	HEARD_FIRST = 1 << 2,	  /* a datagram was let in before the host spoke */
	SERVER_SPOKE = 1 << 3,	  /* first, so the flows in openings may have entries */
};

struct datagrams {
	__u8 spoken_from[65536]; /* enum port_history */
};

DIRECT_MAP(datagrams, struct datagrams)

INLINE __u32 seconds(const struct packet *p)
{
	return p->now / SECOND;
}

/*
 * Any busy server speaks first now and then, if only with a late answer. Looking all of its flows
 * up would then cost each packet a cache miss. So these bytes say, by hash, when it last did.
 */
struct openings {
	__u8 ticks[1 << OPENING_BITS];
};

DIRECT_MAP(openings, struct openings)

INLINE __u8 *opening_of(__u64 hash)
{
	return &openings()->ticks[hash >> (64 - OPENING_BITS)];
}

INLINE bool may_have_entry(const struct packet *p, __u64 hash)
{
	__u8 history = datagrams()->spoken_from[p->port];

	return history & SPOKEN_FROM ||
	       (history & SERVER_SPOKE &&
		ticks_since(p->now >> OPENING_TICK_SHIFT, *opening_of(hash), 8, 1) <= 1);
}

INLINE __u32 port_flags(const struct packet *p)
{
	return service_flags(nth_generation(generation_at(p->now)), p);
}

INLINE bool is_named_by_rule(const struct packet *p)
{
	return port_flags(p) & IS_SERVED_PORT;
}

/* Makes a packet that the host sent look like its answer. */
INLINE void turn_round(struct packet *p)
{
	struct address from = p->from;

	p->from = p->to;
	p->to = from;
	p->ports = UNLIKELY(p->flags & HAS_ICMP) ? echo_reply(p) << 16
						 : p->ports << 16 | p->ports >> 16;
}

/* Of a packet as it comes in. User space has the same function, to note what was open before. */
INLINE __u64 flow_hash(const struct packet *p)
{
	__u64 secret = root()->secret;
	__u64 ends = p->from.hi ^ p->to.hi >> 32;
	__u64 ports = (__u64)p->protocol << 32 | p->ports;

	if (p->flags & IS_IPV6) {
		ends = (p->from.hi ^ secret) * GOLDEN_RATIO + p->to.hi;
		ends = (ends ^ ends >> 32) * GOLDEN_RATIO + p->from.lo;
		ends = (ends ^ ends >> 32) * GOLDEN_RATIO + p->to.lo;
		ends ^= ends >> 32;
	}
	return mix((ends ^ secret) + ports * GOLDEN_RATIO);
}

INLINE struct connection_block *connection_block_of(__u64 hash)
{
	return connections() + (hash >> 52 & connection_block_mask);
}

INLINE struct tags *connection_tags_of(__u64 hash)
{
	return &connection_block_of(hash)->tags[(hash >> 44) % BLOCK_SETS];
}

INLINE struct connection_set *connection_set_of(__u64 hash)
{
	return &connection_block_of(hash)->sets[(hash >> 44) % BLOCK_SETS];
}

INLINE __u16 connection_tag(__u64 hash)
{
	return hash >> 28;
}

/* The flow's entry, though it may have expired. */
INLINE struct connection *find_connection(__u64 hash)
{
	struct connection_set *set = connection_set_of(hash);
	__u64 way = way_of(connection_tags_of(hash), connection_tag(hash));

	OPAQUE(way);
	if (way >= SET_WAYS || set->entries[way].check != (__u32)hash)
		return NULL;
	return &set->entries[way];
}

/* Takes the place of the entry that expires first, so handshakes push out no open connection. */
GLOBAL int put_connection(__u64 hash, const struct connection *c)
{
	struct connection_set *set = connection_set_of(hash);
	__u64 way = way_of(connection_tags_of(hash), connection_tag(hash)), first = -1ULL;

	if (!c)
		return 0;
	if (way == NO_WAY) {
#pragma unroll
		for (int i = 0; i < SET_WAYS; i++)
			first = MIN(first, (__u64)set->entries[i].expiry << 3 | i);
		way = first % 8;
	}
	OPAQUE(way);
	if (way >= SET_WAYS)
		return 0;
	set->entries[way] = *c;
	set->entries[way].check = hash;
	SHARED(connection_tags_of(hash)->of[way]) = connection_tag(hash);
	return 0;
}

/* A capture shows no answers, so there the host is taken to accept what is let in. */
GLOBAL int presume_accepted(const struct packet *p)
{
	struct connection c = { .state = ANSWERING };

	if (!p)
		return 0;
	c.expiry = seconds(p) + ASKING_SECONDS;
	return put_connection(flow_hash(p), &c);
}

INLINE void note_passed(const struct packet *p)
{
	if ((p->flags & (HAS_PORTS | IS_TCP)) == HAS_PORTS) {
		note_heard(flow_hash(p), p->now);
		if (UNLIKELY(!datagrams()->spoken_from[p->port]))
			datagrams()->spoken_from[p->port] = HEARD_FIRST;
	} else if (UNLIKELY(p->flags & IS_REPLAYED) && p->flags & IS_SYN) {
		presume_accepted(p);
	}
}
