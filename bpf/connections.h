/*
 * Connections, as they look on the wire. The program in outgoing.h notes each as
 * the host sends on it, so containers, routed hosts and bridged guests count like
 * the host's own sockets. This is the half that incoming packets use.
 *
 * Only what the host sends gives a connection time and credit. Incoming packets
 * use the credit up, so a peer alone cannot keep one alive.
 */
#pragma once

#include "generation.h"
#include "heard.h"

enum connection_state {
	NO_CONNECTION,
	ANSWERING,   /* the host sent a SYN-ACK, which anyone can provoke */
	OPEN,	     /* or opening, if the host sent the SYN */
	FIN_SENT,    /* by the host */
	ASKING,	     /* UDP from a client's port */
	SPOKE_FIRST, /* UDP from a port that the host serves */
	SERVED_PORT, /* no connection, but a note that the host answers strangers at this port */
};

enum connection_layout {
	FULL_CREDIT = 65535, /* a TCP window of 90 MB */
	SMALL_CREDIT = 8,
	OPEN_SECONDS = 24 * 60 * 60,
	ASKING_SECONDS = 30,
	ENDED_SECONDS = 5,
};

enum connection_flag {
	OPENED_HERE = 1 << 0,
	FIN_ACKNOWLEDGED = 1 << 1,
	FIN_RECEIVED = 1 << 2,
	OPENER_GUESSED = 1 << 3, /* from the ports, since the start was not seen */
};

/*
 * UDP has no use for awaited, and keeps there the turns that are left, or when its socket
 * was last looked for.
 */
struct connection {
	__u32 check;	    /* more of the hash */
	__u32 expiry;	    /* in seconds */
	__u16 credit;	    /* packets that may still come */
	__u16 awaited;	    /* low bits: the ACK of the host's SYN or FIN, then the next data */
	__u16 acknowledged; /* the low bits of the host's last acknowledgement */
	__u8 state;	    /* outgoing packets write this byte */
	__u8 flags;	    /* and incoming ones this */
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

struct datagrams {
	/* Whether the host ever began an exchange from a UDP port. If not, nothing is looked up. */
	__u8 spoken_from[65536];
};

DIRECT_MAP(datagrams, struct datagrams)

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
	c.expiry = p->now / SECOND + ASKING_SECONDS;
	return put_connection(flow_hash(p), &c);
}

INLINE void note_passed(const struct packet *p)
{
	if ((p->flags & (HAS_PORTS | IS_TCP)) == HAS_PORTS)
		note_heard(flow_hash(p), p->now);
	else if (UNLIKELY(p->flags & IS_REPLAYED) && p->flags & IS_SYN)
		presume_accepted(p);
}

enum belonging {
	BELONGS_NOWHERE,
	BELONGS_TO_PEERS, /* a connection that the peer opened */
	BELONGS_TO_OURS,
};

/* Only a peer that got the SYN-ACK knows what to acknowledge. */
INLINE enum belonging finish_handshake(struct connection *c, const struct packet *p)
{
	__u32 awaited = c->acknowledged << 16 | c->awaited;

	if ((p->tcp_flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK ||
	    (bpf_ntohl(p->acknowledged) != awaited && !(p->flags & IS_REPLAYED)))
		return BELONGS_NOWHERE;
	if (!(p->flags & IS_DRY)) {
		c->expiry = p->now / SECOND + OPEN_SECONDS;
		c->credit = FULL_CREDIT;
		c->state = OPEN;
	}
	return BELONGS_TO_PEERS;
}

INLINE bool has_ended(const struct connection *c)
{
	return c->flags & FIN_ACKNOWLEDGED && c->flags & FIN_RECEIVED;
}

INLINE long tcp_header_size(const struct packet *p)
{
	return p->tcp_offset >> 4 << 2;
}

INLINE long tcp_data_size(const struct packet *p)
{
	return transport_size(p) - tcp_header_size(p);
}

/*
 * Once the host's FIN is acknowledged, only the rest of a download should come, in
 * sequence. Anything else halves the credit: a gap costs little, and junk soon has none.
 */
INLINE void follow_half_closed(struct connection *c, const struct packet *p)
{
	__u16 sequence = bpf_ntohl(p->sequence);

	if (!(c->flags & FIN_ACKNOWLEDGED)) {
		if ((__u16)bpf_ntohl(p->acknowledged) != c->awaited)
			return;
		c->flags |= FIN_ACKNOWLEDGED;
	} else if (sequence != c->awaited || tcp_data_size(p) <= 0) {
		c->credit /= 2;
	}
	c->awaited = sequence + tcp_data_size(p);
}

/* The peer's FIN or reset may be forged. If so, the host's next packet undoes this. */
INLINE void note_closing(struct connection *c, const struct packet *p)
{
	if (c->state == FIN_SENT)
		follow_half_closed(c, p);
	if (p->tcp_flags & TCP_FIN)
		c->flags |= FIN_RECEIVED;
	if (p->tcp_flags & TCP_RST || has_ended(c)) {
		c->credit = MIN(c->credit, SMALL_CREDIT);
		c->expiry = MIN(c->expiry, p->now / SECOND + ENDED_SECONDS);
	}
}

INLINE bool has_connected_socket(struct xdp_md *ctx, const struct packet *p)
{
	struct bpf_sock_tuple ends = {};
	__u32 size = sizeof(ends.ipv4);
	struct bpf_sock *sk;
	bool connected;

	if (p->flags & IS_IPV6) {
		const __be64 addresses[] = { bpf_cpu_to_be64(p->from.hi),
					     bpf_cpu_to_be64(p->from.lo), bpf_cpu_to_be64(p->to.hi),
					     bpf_cpu_to_be64(p->to.lo) };

		__builtin_memcpy(&ends, addresses, sizeof(addresses));
		ends.ipv6.sport = bpf_htons(p->source_port);
		ends.ipv6.dport = bpf_htons(p->port);
		size = sizeof(ends.ipv6);
	} else {
		ends.ipv4.saddr = __builtin_bswap64(p->from.hi);
		ends.ipv4.daddr = __builtin_bswap64(p->to.hi);
		ends.ipv4.sport = bpf_htons(p->source_port);
		ends.ipv4.dport = bpf_htons(p->port);
	}
	if (!(sk = bpf_sk_lookup_udp(ctx, &ends, size, BPF_F_CURRENT_NETNS, 0)))
		return false;
	connected = sk->state == BPF_TCP_ESTABLISHED;
	bpf_sk_release(sk);
	return connected;
}

/* A stream may flow one way for hours. It lasts while the socket that asked for it does. */
INLINE void prolong_question(struct xdp_md *ctx, struct connection *c, const struct packet *p)
{
	__u32 now = p->now / SECOND;

	if (c->expiry > now + ASKING_SECONDS / 2 || c->awaited == (__u16)now || p->flags & IS_TRIAL)
		return;
	c->awaited = now;
	if (has_connected_socket(ctx, p))
		c->expiry = now + ASKING_SECONDS;
}

GLOBAL int follow_connection(struct xdp_md *ctx, const struct packet *p, __u64 hash)
{
	struct connection *c = find_connection(hash);
	__u16 credit;

	if (!p || !c)
		return BELONGS_NOWHERE;
	if (c->state == ASKING)
		prolong_question(ctx, c, p);
	if (c->expiry <= p->now / SECOND)
		return BELONGS_NOWHERE;
	if (c->state == ANSWERING)
		return finish_handshake(c, p);
	if (c->state == ASKING)
		return BELONGS_TO_OURS;
	if (!(credit = SHARED(c->credit))) {
		if (c->state == SPOKE_FIRST && c->awaited && !(p->flags & IS_DRY))
			c->awaited = 0; /* a peer that speaks out of turn gets no more */
		return BELONGS_NOWHERE;
	}
	if (!(p->flags & IS_DRY)) {
		SHARED(c->credit) = p->flags & IS_REPLAYED ? credit : credit - 1;
		if (p->flags & IS_TCP)
			note_closing(c, p);
	}
	return c->flags & OPENED_HERE ? BELONGS_TO_OURS : BELONGS_TO_PEERS;
}

INLINE bool may_belong(const struct packet *p)
{
	if (p->flags & IS_TCP)
		return !(p->flags & IS_SYN);
	return p->flags & HAS_PORTS && datagrams()->spoken_from[p->port];
}

/* A flood's packet matches no tag, so it is settled without reading any entry. */
INLINE enum belonging belonging_of(struct xdp_md *ctx, const struct packet *p, __u64 hash)
{
	if (LIKELY(!has_tag(connection_tags_of(hash), connection_tag(hash))))
		return BELONGS_NOWHERE;
	return follow_connection(ctx, p, hash);
}
