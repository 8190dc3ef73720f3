/*
 * Whether an incoming packet belongs to a connection, and what it does to that.
 *
 * Any TCP segment may be stray or forged, so none ends a connection for good. The
 * last of the credit is reserved for the segment that the host expects next, which
 * passes even after the connection's time is up. If the connection is still open,
 * the host's answer then restores it.
 */
#pragma once

#include "connections.h"

enum belonging {
	BELONGS_NOWHERE,
	BELONGS_TO_PEERS, /* a connection that the peer opened */
	BELONGS_TO_OURS,
};

/* A sequence number in 16 bits, to which all of its bits matter. It is never 0. */
INLINE __u16 fold(__u32 number)
{
	return number * (__u32)GOLDEN_RATIO >> 16 ?: 1;
}

/*
 * The next data, a keepalive or a true reset. Before any of those it is the answer to the
 * host's SYN, which is told by what it acknowledges.
 */
INLINE bool is_expected(const struct connection *c, const struct packet *p)
{
	__u32 sequence = bpf_ntohl(p->sequence);

	if (!c->acknowledged)
		return !(p->tcp_flags & TCP_RST);
	return c->acknowledged == fold(sequence) || c->acknowledged == fold(sequence + 1) ||
	       (p->tcp_flags & (TCP_SYN | TCP_RST) &&
		c->acknowledged == fold(bpf_ntohl(p->acknowledged)));
}

/* Only a peer that got the SYN-ACK knows what to acknowledge. */
INLINE enum belonging finish_handshake(struct connection *c, const struct packet *p)
{
	__u32 awaited = c->acknowledged << 16 | c->awaited;

	if ((p->tcp_flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK ||
	    (bpf_ntohl(p->acknowledged) != awaited && !(p->flags & IS_REPLAYED)))
		return BELONGS_NOWHERE;
	if (!(p->flags & IS_DRY)) {
		c->expiry = seconds(p) + OPEN_SECONDS;
		c->credit = FULL_CREDIT;
		c->acknowledged = fold(bpf_ntohl(p->sequence));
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
		c->credit = MAX(c->credit / 2, MIN(c->credit, RESERVED_CREDIT));
	}
	c->awaited = sequence + tcp_data_size(p);
}

INLINE void note_closing(struct connection *c, const struct packet *p)
{
	if (c->state == FIN_SENT)
		follow_half_closed(c, p);
	if (p->tcp_flags & TCP_FIN)
		c->flags |= FIN_RECEIVED;
	if (p->tcp_flags & TCP_RST || has_ended(c)) {
		c->credit = MIN(c->credit, SMALL_CREDIT);
		c->expiry = MIN(c->expiry, seconds(p) + ENDED_SECONDS);
	}
}

/* Whether the socket that asked is still there. One that is not connected is known by its port. */
INLINE bool has_socket(struct xdp_md *ctx, const struct connection *c, const struct packet *p)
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
	return connected || (datagrams()->spoken_from[p->port] & GIVEN_TO_CLIENT &&
			     !(c->flags & OPENER_GUESSED) && !is_named_by_rule(p));
}

/* A stream may flow one way for hours. It lasts while the socket that asked for it does. */
INLINE void prolong_question(struct xdp_md *ctx, struct connection *c, const struct packet *p)
{
	__u32 now = seconds(p);

	if (c->expiry > now + ASKING_SECONDS / 2 || c->awaited == (__u16)now || p->flags & IS_TRIAL)
		return;
	c->awaited = now;
	if (has_socket(ctx, c, p))
		c->expiry = now + ASKING_SECONDS;
}

INLINE bool spend_credit(struct connection *c, const struct packet *p, __u16 reserved)
{
	__u16 credit = SHARED(c->credit);

	if (credit <= reserved)
		return false;
	if (!(p->flags & (IS_DRY | IS_REPLAYED)))
		SHARED(c->credit) = credit - 1;
	return true;
}

INLINE enum belonging follow_segment(struct connection *c, const struct packet *p)
{
	bool expired = c->expiry <= seconds(p);

	if (c->state == ANSWERING)
		return expired ? BELONGS_NOWHERE : finish_handshake(c, p);
	if ((expired || !spend_credit(c, p, RESERVED_CREDIT)) &&
	    !(is_expected(c, p) && spend_credit(c, p, 0)))
		return BELONGS_NOWHERE;
	if (!(p->flags & IS_DRY)) {
		if (expired) /* for the rest of its burst */
			c->expiry = seconds(p) + REVIVED_SECONDS;
		note_closing(c, p);
	}
	return c->flags & OPENED_HERE ? BELONGS_TO_OURS : BELONGS_TO_PEERS;
}

INLINE enum belonging follow_datagram(struct xdp_md *ctx, struct connection *c,
				      const struct packet *p)
{
	if (c->state == ASKING)
		prolong_question(ctx, c, p);
	if (c->expiry <= seconds(p))
		return BELONGS_NOWHERE;
	if (c->state == ASKING || spend_credit(c, p, 0))
		return BELONGS_TO_OURS;
	if (c->awaited && !(p->flags & IS_DRY))
		c->awaited = 0; /* a peer that speaks out of turn gets no more */
	return BELONGS_NOWHERE;
}

GLOBAL int follow_connection(struct xdp_md *ctx, const struct packet *p, __u64 hash)
{
	struct connection *c = find_connection(hash);

	if (!p || !c)
		return BELONGS_NOWHERE;
	return p->flags & IS_TCP ? follow_segment(c, p) : follow_datagram(ctx, c, p);
}

/* An ICMP error belongs where the packet that it quotes does. Any router may send it. */
GLOBAL int follow_error(struct xdp_md *ctx, const struct packet *p)
{
	struct packet quoted = {};
	struct connection *c;

	if (!p || !read_quoted(ctx, p, &quoted) || quoted.from.hi != p->to.hi ||
	    quoted.from.lo != p->to.lo)
		return BELONGS_NOWHERE;
	turn_round(&quoted);
	c = find_connection(flow_hash(&quoted));
	if (!c || !(c->flags & OPENED_HERE) || c->expiry <= seconds(p) ||
	    !spend_credit(c, p, quoted.protocol == IPPROTO_TCP ? RESERVED_CREDIT : 0))
		return BELONGS_NOWHERE;
	return BELONGS_TO_OURS;
}

INLINE bool may_belong(const struct packet *p)
{
	if (p->flags & IS_TCP)
		return !(p->flags & IS_SYN);
	if (LIKELY(p->flags & HAS_PORTS))
		return datagrams()->spoken_from[p->port] & (SPOKEN_FROM | SERVER_SPOKE);
	return p->flags & HAS_ICMP && (p->source_port == echo_reply(p) || is_icmp_error(p));
}

/* A flood's packet matches no tag, so it is settled without reading any entry. */
INLINE enum belonging belonging_of(struct xdp_md *ctx, const struct packet *p, __u64 hash)
{
	if (UNLIKELY(p->flags & HAS_ICMP) && p->source_port != echo_reply(p))
		return follow_error(ctx, p);
	if ((p->flags & (HAS_PORTS | IS_TCP)) == HAS_PORTS && !may_have_entry(p, hash))
		return BELONGS_NOWHERE;
	if (LIKELY(!has_tag(connection_tags_of(hash), connection_tag(hash))))
		return BELONGS_NOWHERE;
	return follow_connection(ctx, p, hash);
}
