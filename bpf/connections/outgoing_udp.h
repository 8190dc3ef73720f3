/* Whether a datagram that the host sends is a question, whose answers are replies. */
#pragma once

#include "served_ports.h"

#define SPOKE_FIRST_SECONDS 10
#define SPOKE_FIRST_CREDIT 4
#define SPOKE_FIRST_TURNS 12
#define STREAM_SECONDS 120		/* as long as conntrack keeps one */
#define ERRORS_PER_SECOND 64		/* a traceroute gets one from each hop */
#define YOUTH (ASKING_SECONDS * SECOND) /* of the limiter */

/* Where struct sock says that a program chose the port. The loader finds it; 0 if it cannot. */
const volatile __u32 chosen_port_offset;
const volatile __u8 chosen_port_mask;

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
		return !(port_flags(p) & IS_OUTGOING_PORT);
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

/* A guest's packet that bears the host's own address has been through NAT. */
GLOBAL int is_translated(struct __sk_buff *skb, const struct packet *p)
{
	const __u8 inet = 2, inet6 = 10;
	struct bpf_fib_lookup route = { .ifindex = skb->ifindex };
	__be64 address[2];

	if (!p)
		return false;
	route.family = p->flags & IS_IPV6 ? inet6 : inet;
	address[0] = bpf_cpu_to_be64(p->to.hi);
	address[1] = bpf_cpu_to_be64(p->to.lo);
	__builtin_memcpy(route.ipv6_dst, address, sizeof(address));
	return bpf_fib_lookup(skb, &route, sizeof(route), 0) == BPF_FIB_LKUP_RET_NOT_FWDED;
}

/*
 * A flow may have begun before the limiter was attached. Behind NAT there is no
 * need to guess, since user space has read who began it from conntrack.
 */
INLINE bool may_have_asked_earlier(struct __sk_buff *skb, const struct packet *p,
				   enum speaker speaker)
{
	return p->now < root()->created + YOUTH && looks_opened_here(p) &&
	       (speaker != SOME_GUEST || !is_translated(skb, p));
}

/*
 * A guest's server that has answered nobody yet is told only by its port. NAT may
 * give a client such a port too, so a question to a well-known one still counts.
 */
INLINE bool speaks_as_server(const struct packet *p, enum speaker speaker)
{
	return is_served_port(p) || (speaker == SOME_GUEST && p->port < FIRST_CLIENT_PORT &&
				     p->source_port >= FIRST_UNPRIVILEGED_PORT);
}

/*
 * A client chooses its port too, as when it takes its old one to reconnect. Such a port was
 * given to a client before, or it looks like a client's and nobody has called at it.
 */
INLINE bool is_clients_port(const struct packet *p)
{
	__u8 history = datagrams()->spoken_from[p->port];

	if (history & GIVEN_TO_CLIENT)
		return !is_served_port(p);
	return !(history & HEARD_FIRST) && looks_opened_here(p);
}

/* Sets the state and flags that a datagram gives its flow, whose entry may be NULL. */
INLINE void judge_datagram(struct __sk_buff *skb, const struct packet *p, __u64 hash,
			   enum speaker speaker, const struct connection *found,
			   struct connection *c)
{
	bool is_server = speaker == CHOSEN_PORT && !is_clients_port(p);
	bool asked = found && found->state == ASKING && !is_server && !is_named_by_rule(p);

	if (speaker == CONNECTED_CLIENT || (asked && !(found->flags & OPENER_GUESSED))) {
		c->state = ASKING;
		if (speaker == SOME_GUEST)
			c->flags |= IS_STREAM;
	} else if (asked && !is_served_port(p)) {
		c->state = ASKING;
		c->flags |= OPENER_GUESSED;
	} else if (!was_just_heard(hash, p->now)) {
		c->state = is_server || speaks_as_server(p, speaker) ? SPOKE_FIRST : ASKING;
	} else if (speaker != CHOSEN_PORT && may_have_asked_earlier(skb, p, speaker)) {
		c->state = ASKING;
		c->flags |= OPENER_GUESSED;
	} else if (speaker != CHOSEN_PORT || p->port >= FIRST_CLIENT_PORT || !is_server) {
		note_served_port(p);
	}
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

INLINE __u32 asking_seconds(const struct connection *c)
{
	return c->flags & IS_STREAM ? STREAM_SECONDS : ASKING_SECONDS;
}

INLINE void note_spoken_from(const struct packet *p, enum speaker speaker, __u8 news)
{
	__u8 *history = &datagrams()->spoken_from[p->port];

	if (speaker == UNCONNECTED || speaker == CONNECTED_CLIENT)
		news |= GIVEN_TO_CLIENT;
	if ((*history & news) != news)
		*history |= news;
}

GLOBAL int note_udp(struct __sk_buff *skb, const struct packet *p, __u64 hash)
{
	struct connection c = { .flags = OPENED_HERE }, *found;
	enum speaker speaker;

	if (!p)
		return 0;
	found = may_have_entry(p, hash) ? find_connection(hash) : NULL;
	if (found && found->state == ASKING && found->expiry == seconds(p) + asking_seconds(found))
		return 0;
	speaker = p->port < FIRST_UNPRIVILEGED_PORT ? CHOSEN_PORT : speaker_of(skb, p);
	judge_datagram(skb, p, hash, speaker, found, &c);
	if (c.state == NO_CONNECTION) {
		if (found && found->state == ASKING) /* its port has turned out to be served */
			*found = (struct connection){};
		else if (found)
			take_turn(found);
		return 0;
	}
	if (c.state == ASKING) {
		c.credit = ERRORS_PER_SECOND;
		c.expiry = seconds(p) + asking_seconds(&c);
	} else {
		c.credit = SPOKE_FIRST_CREDIT;
		c.awaited = SPOKE_FIRST_TURNS;
		c.expiry = seconds(p) + SPOKE_FIRST_SECONDS;
		*opening_of(hash) = p->now >> OPENING_TICK_SHIFT;
	}
	note_spoken_from(p, speaker, c.state == ASKING ? SPOKEN_FROM : SERVER_SPOKE);
	return put_connection(hash, &c);
}
