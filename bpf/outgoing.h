/* The tc program that notes the host's connections from what it sends. It changes no packet. */
#pragma once

#include <linux/pkt_cls.h>
#include "connections.h"
#include "parse_copy.h"

#define FIRST_UNPRIVILEGED_PORT 1024
#define FIRST_CLIENT_PORT 32768 /* Linux's; other systems begin higher */
#define CALLING_SECONDS 75	/* longer than the gaps between a SYN's or a FIN's retries */
#define ANSWERING_SECONDS 8	/* the shortest, so that a SYN flood pushes out only its own */
#define SPOKE_FIRST_SECONDS 10
#define SPOKE_FIRST_CREDIT 4
#define SPOKE_FIRST_TURNS 12
#define SERVED_SECONDS (60 * 60)
#define YOUTH (2 * 60 * SECOND)

/* Where struct sock says that a program chose the port. The loader finds it; 0 if it cannot. */
const volatile __u32 chosen_port_offset;
const volatile __u8 chosen_port_mask;

/* In all that follows p is turned round, to look like the flow's incoming packets. */
INLINE void turn_round(struct packet *p)
{
	struct address from = p->from;
	__u16 source_port = p->source_port;

	p->from = p->to;
	p->to = from;
	p->source_port = p->port;
	p->port = source_port;
}

INLINE __u32 seconds(const struct packet *p)
{
	return p->now / SECOND;
}

INLINE __u64 served_port_hash(const struct packet *p)
{
	return mix(mix(p->to.hi ^ root()->secret) + mix(p->to.lo) + (p->protocol << 16 | p->port));
}

GLOBAL int note_served_port(const struct packet *p)
{
	struct connection note = { .state = SERVED_PORT }, *found;
	__u64 hash;

	if (!p)
		return 0;
	hash = served_port_hash(p);
	note.expiry = seconds(p) + SERVED_SECONDS;
	if (!(found = find_connection(hash)) || found->expiry != note.expiry)
		put_connection(hash, &note);
	return 0;
}

GLOBAL int is_served_port(const struct packet *p)
{
	struct connection *note;

	if (!p || p->port < FIRST_UNPRIVILEGED_PORT)
		return true;
	if (p->protocol == IPPROTO_UDP && service_flags(generation_at(p->now), p) & IS_SERVED_PORT)
		return true;
	note = find_connection(served_port_hash(p));
	return note && note->expiry > seconds(p);
}

/* For a flow whose start was not seen, only the ports say who opened it. */
INLINE bool looks_opened_here(const struct packet *p)
{
	return p->port >= FIRST_CLIENT_PORT && p->source_port < FIRST_CLIENT_PORT &&
	       !is_served_port(p);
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

/* Takes on a connection whose start was not seen. It has no credit until it proves to be open. */
INLINE int adopt(struct __sk_buff *skb, const struct packet *p, __u64 hash)
{
	struct connection c = { .state = OPEN, .acknowledged = bpf_ntohl(p->acknowledged) };

	c.expiry = seconds(p) + ANSWERING_SECONDS;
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

/* The host may still download after its FIN, so only the end of both halves cuts the credit. */
INLINE void renew(struct connection *c, const struct packet *p)
{
	if (c->state != FIN_SENT) {
		c->credit = FULL_CREDIT;
		c->expiry = seconds(p) + OPEN_SECONDS;
		c->state = OPEN;
	} else if (has_ended(c)) {
		c->credit = SMALL_CREDIT;
		c->expiry = seconds(p) + ENDED_SECONDS;
	} else {
		c->credit = FULL_CREDIT;
		c->expiry = seconds(p) + CALLING_SECONDS;
	}
	c->acknowledged = bpf_ntohl(p->acknowledged);
}

INLINE bool acknowledges_more(const struct connection *c, const struct packet *p)
{
	return c->state != ANSWERING && c->acknowledged != (__u16)bpf_ntohl(p->acknowledged);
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
		c->expiry = MIN(c->expiry, seconds(p));
	} else if (p->tcp_flags & TCP_FIN && c->state != FIN_SENT) {
		c->awaited = bpf_ntohl(p->sequence) + tcp_data_size(p) + 1;
		c->state = FIN_SENT;
		renew(c, p);
	} else if (c->expiry == seconds(p) + OPEN_SECONDS && c->credit > FULL_CREDIT / 2) {
		/* Most packets leave the line clean, for the CPU that receives. */
	} else if (acknowledges_more(c, p) || comes_from_open_socket(skb, p)) {
		renew(c, p);
	} else if (c->state == OPEN && c->credit > SMALL_CREDIT) {
		c->expiry = seconds(p) + OPEN_SECONDS; /* a guest's keepalive */
	}
	return 0;
}

enum speaker {
	SOME_GUEST,  /* or a tunnel: the packet has no UDP socket here */
	CHOSEN_PORT, /* a program chose its port */
	UNCONNECTED, /* the kernel chose it */
	CONNECTED_CLIENT,
};

INLINE bool program_chose_port(struct bpf_sock *sk, const struct packet *p)
{
	__u64 address;
	__u8 locks = 0;

	if (!chosen_port_offset)
		return !(service_flags(generation_at(p->now), p) & IS_OUTGOING_PORT);
	/* The verifier allows no arithmetic on a socket's pointer, but does on a copy. */
	bpf_probe_read_kernel(&address, sizeof(address), &sk);
	bpf_probe_read_kernel(&locks, sizeof(locks), (void *)(address + chosen_port_offset));
	return locks & chosen_port_mask;
}

GLOBAL int speaker_of(struct __sk_buff *skb, const struct packet *p)
{
	struct bpf_sock *sk = skb->sk;

	if (!p || !sk || !(sk = bpf_sk_fullsock(sk)) || sk->protocol != IPPROTO_UDP ||
	    sk->src_port != p->port)
		return SOME_GUEST;
	if (program_chose_port(sk, p))
		return CHOSEN_PORT;
	return sk->state == BPF_TCP_ESTABLISHED ? CONNECTED_CLIENT : UNCONNECTED;
}

/* Returns the state that a datagram gives a flow that is not ASKING, or was not a second ago. */
INLINE enum connection_state udp_state(struct __sk_buff *skb, const struct packet *p, bool asked,
				       bool heard)
{
	enum speaker speaker = p->port < FIRST_UNPRIVILEGED_PORT ? CHOSEN_PORT : speaker_of(skb, p);

	if (speaker == CONNECTED_CLIENT || (asked && speaker != CHOSEN_PORT))
		return ASKING;
	if (!heard)
		return speaker == CHOSEN_PORT || is_served_port(p) ? SPOKE_FIRST : ASKING;
	if (speaker == CHOSEN_PORT)
		return NO_CONNECTION;
	/* A guest may have asked before the limiter was attached. */
	if (p->now < root()->created + YOUTH && looks_opened_here(p))
		return ASKING;
	note_served_port(p);
	return NO_CONNECTION;
}

/*
 * A datagram that follows the peer's may be the next question, or only an answer.
 * So it earns one more packet, a few times: ntpdate asks eight times in a row.
 */
INLINE void take_turn(struct connection *c)
{
	if (c->state == SPOKE_FIRST && !c->credit && c->awaited) {
		c->awaited--;
		c->credit = 1;
	}
}

GLOBAL int note_udp(struct __sk_buff *skb, const struct packet *p, __u64 hash)
{
	struct connection c = { .flags = OPENED_HERE, .credit = SPOKE_FIRST_CREDIT }, *found;
	bool heard, asked;

	if (!p)
		return 0;
	heard = heard_within_a_second(hash, p->now);
	found = datagrams()->spoken_from[p->port] ? find_connection(hash) : NULL;
	asked = found && found->state == ASKING;
	if (asked && found->expiry == seconds(p) + ASKING_SECONDS)
		return 0;
	if ((c.state = udp_state(skb, p, asked, heard)) == NO_CONNECTION) {
		if (found)
			take_turn(found);
		return 0;
	}
	c.awaited = c.state == SPOKE_FIRST ? SPOKE_FIRST_TURNS : 0;
	c.expiry = seconds(p) + (c.state == ASKING ? ASKING_SECONDS : SPOKE_FIRST_SECONDS);
	if (!datagrams()->spoken_from[p->port])
		datagrams()->spoken_from[p->port] = true;
	return put_connection(hash, &c);
}

GLOBAL int copy_outgoing_ip(struct __sk_buff *skb, struct packet *p, __u32 type, __u32 at,
			    __u32 origin)
{
	struct buffers b = { .skb = skb, .outgoing = true, .origin = origin };

	if (!p)
		return PARSED_NOT_IP;
	/* Its claimed length is not checked, since an ICMP error quotes only a packet's start. */
	*p = (struct packet){ .length = 1 << 30 };
	return copy_ip(b, p, type, at);
}

INLINE bool says_unreachable(const struct packet *p)
{
	if (!(p->flags & HAS_ICMP))
		return false;
	return p->flags & IS_IPV6 ? p->source_port == 1 : p->source_port == 3 && p->port != 4;
}

/* The socket has gone. The error quotes an incoming packet, which needs no turning round. */
INLINE void note_unreachable(struct __sk_buff *skb, struct packet *p, __u32 type, __u32 origin)
{
	const __u32 icmp_header = 8;
	struct connection *c;

	if (copy_outgoing_ip(skb, p, type, p->transport_at + icmp_header, origin) == PARSED_IP &&
	    p->protocol == IPPROTO_UDP && (c = find_connection(flow_hash(p))))
		*c = (struct connection){};
}

SEC("tc")
int note_outgoing(struct __sk_buff *skb)
{
	__u32 origin = BPF_HDR_START_NET, at = 0;
	__be16 type = skb->protocol;
	struct packet p = {};

	if (is_vlan_tag(type)) {
		origin = BPF_HDR_START_MAC;
		at = skip_tags((struct buffers){ .skb = skb, .outgoing = true, .origin = origin },
			       &type);
	}
	if (copy_outgoing_ip(skb, &p, type, at, origin) != PARSED_IP)
		return TC_ACT_UNSPEC;
	if (p.flags & HAS_PORTS) {
		turn_round(&p);
		p.now = bpf_ktime_get_coarse_ns();
		if (p.flags & IS_TCP)
			note_tcp(skb, &p, flow_hash(&p));
		else
			note_udp(skb, &p, flow_hash(&p));
	} else if (says_unreachable(&p)) {
		note_unreachable(skb, &p, type, origin);
	}
	return TC_ACT_UNSPEC;
}
