/* What a TCP segment that the host sends says of its connection. */
#pragma once

#include "belonging.h"
#include "served_ports.h"

#define CALLING_SECONDS 75  /* longer than the gaps between a SYN's or a FIN's retries */
#define ANSWERING_SECONDS 8 /* shorter than any open flow's, so a SYN flood pushes out its own */

/*
 * Any junk provokes a bare ACK from a socket that is closed or half open, so that
 * proves nothing. Data does, and so does a selective acknowledgement, which is
 * the only thing that makes the header longer than one with timestamps.
 */
INLINE bool comes_from_open_socket(struct __sk_buff *skb, const struct packet *p)
{
	const long with_timestamps = 32;
	struct bpf_sock *sk = skb->sk;

	return tcp_data_size(p) > 0 || tcp_header_size(p) > with_timestamps ||
	       (sk && sk->state == BPF_TCP_ESTABLISHED);
}

/* Takes on a connection whose start was not seen. It has little credit until it proves to be open.
 */
INLINE int adopt(struct __sk_buff *skb, const struct packet *p, __u64 hash)
{
	struct connection c = { .state = OPEN, .credit = RESERVED_CREDIT };

	c.acknowledged = fold(bpf_ntohl(p->acknowledged));
	c.expiry = seconds(p) + ENDED_SECONDS;
	if (comes_from_open_socket(skb, p)) {
		c.expiry = seconds(p) + OPEN_SECONDS;
		c.credit = FULL_CREDIT;
	}
	c.flags = looks_opened_here(p) ? OPENER_GUESSED | OPENED_HERE : OPENER_GUESSED;
	return put_connection(hash, &c);
}

INLINE int note_syn(const struct packet *p, __u64 hash)
{
	struct connection c = { .state = OPEN, .flags = OPENED_HERE, .credit = SMALL_CREDIT };
	__u32 awaited = bpf_ntohl(p->sequence) + 1;

	c.acknowledged = fold(awaited);
	c.expiry = seconds(p) + CALLING_SECONDS;
	if (p->tcp_flags & TCP_ACK) {
		/* Until the connection is open, both halves hold the number. */
		c = (struct connection){ .state = ANSWERING,
					 .awaited = awaited,
					 .acknowledged = awaited >> 16 };
		c.expiry = seconds(p) + ANSWERING_SECONDS;
		if (p->port >= FIRST_CLIENT_PORT)
			note_served_port(p);
	}
	return put_connection(hash, &c);
}

/* A client may wait long for an answer after its FIN. A server's FIN is its last word. */
INLINE __u32 lifetime(const struct connection *c)
{
	return c->state == FIN_SENT && !(c->flags & OPENED_HERE) ? CALLING_SECONDS : OPEN_SECONDS;
}

/* The host may still download after its FIN, so only the end of both halves cuts the credit. */
INLINE void renew(struct connection *c, const struct packet *p)
{
	if (c->state != FIN_SENT)
		c->state = OPEN;
	if ((c->flags & (HAS_SLOT | AWAITS_ANSWER)) == HAS_SLOT && tcp_data_size(p) > 0)
		c->flags |= AWAITS_ANSWER;
	c->credit = has_ended(c) ? SMALL_CREDIT : FULL_CREDIT;
	c->expiry = seconds(p) + (has_ended(c) ? ENDED_SECONDS : lifetime(c));
	c->acknowledged = fold(bpf_ntohl(p->acknowledged));
}

/* It may be a keepalive or the answer to one. So once a second it refills the reserve, no more. */
INLINE void note_bare_ack(struct connection *c, const struct packet *p)
{
	__u32 expiry = seconds(p) + ENDED_SECONDS;

	if (c->expiry > expiry)
		expiry = seconds(p) + lifetime(c);
	if (c->expiry == expiry || c->state == ANSWERING || has_ended(c))
		return;
	c->expiry = expiry;
	c->credit = MAX(c->credit, RESERVED_CREDIT);
}

INLINE bool acknowledges_more(const struct connection *c, const struct packet *p)
{
	return c->state != ANSWERING && c->acknowledged != fold(bpf_ntohl(p->acknowledged));
}

GLOBAL int note_tcp(struct __sk_buff *skb, const struct packet *p, __u64 hash)
{
	struct connection *c = find_connection(hash);

	if (!p)
		return 0;
	if (p->tcp_flags & TCP_SYN)
		return note_syn(p, hash);
	if (!c)
		return p->tcp_flags & (TCP_FIN | TCP_RST) ? 0 : adopt(skb, p, hash);
	if (p->tcp_flags & TCP_RST) {
		/* Behind NAT the host itself resets junk, while the guest's connection goes on. */
		c->credit = MIN(c->credit, RESERVED_CREDIT);
		c->expiry = MIN(c->expiry, seconds(p));
	} else if (p->tcp_flags & TCP_FIN && c->state != FIN_SENT) {
		c->awaited = bpf_ntohl(p->sequence) + tcp_data_size(p) + 1;
		c->state = FIN_SENT;
		renew(c, p);
	} else if (acknowledges_more(c, p)) {
		renew(c, p);
	} else if (c->expiry == seconds(p) + OPEN_SECONDS && c->credit > FULL_CREDIT / 2) {
		/* An upload writes nothing, so the CPU that receives keeps the line in its cache.
		 */
	} else if (comes_from_open_socket(skb, p)) {
		renew(c, p);
	} else {
		note_bare_ack(c, p);
	}
	return 0;
}
