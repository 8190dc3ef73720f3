/* Asks the kernel what it knows of a packet's connection. */
#pragma once

#include "packet.h"

enum socket_state {
	NO_SOCKET,
	SOCKET_LISTENING, /* for UDP, not connected */
	SOCKET_OPENING,	  /* a handshake that the peer began, which anyone can forge */
	SOCKET_CALLING,	  /* a handshake that this host began */
	SOCKET_CONNECTED,
};

/* Fills a zeroed tuple, and returns the size of the part in use. */
INLINE __u32 fill_tuple(struct bpf_sock_tuple *t, const struct packet *p, __u16 source_port)
{
	if (p->flags & IS_IPV6) {
		__be64 *addresses = (void *)t->ipv6.saddr;

		addresses[0] = bpf_cpu_to_be64(p->from.hi);
		addresses[1] = bpf_cpu_to_be64(p->from.lo);
		addresses[2] = bpf_cpu_to_be64(p->to.hi);
		addresses[3] = bpf_cpu_to_be64(p->to.lo);
		t->ipv6.sport = bpf_htons(source_port);
		t->ipv6.dport = bpf_htons(p->port);
		return sizeof(t->ipv6);
	}
	t->ipv4.saddr = bpf_htonl(p->from.hi >> 32);
	t->ipv4.daddr = bpf_htonl(p->to.hi >> 32);
	t->ipv4.sport = bpf_htons(source_port);
	t->ipv4.dport = bpf_htons(p->port);
	return sizeof(t->ipv4);
}

INLINE enum socket_state tcp_socket(__u32 state)
{
	switch (state) {
	case BPF_TCP_LISTEN:
		return SOCKET_LISTENING;
	case BPF_TCP_SYN_RECV:
	case BPF_TCP_NEW_SYN_RECV:
		return SOCKET_OPENING;
	case BPF_TCP_SYN_SENT:
		return SOCKET_CALLING;
	default:
		return SOCKET_CONNECTED;
	}
}

/* The socket that would get the packet, had it come from source_port. */
GLOBAL int find_socket(struct xdp_md *ctx, const struct packet *p, __u32 source_port)
{
	struct bpf_sock_tuple tuple __attribute__((aligned(8)));
	struct bpf_sock *sk;
	enum socket_state found;
	__u32 size;

	if (!p || p->flags & IS_REPLAYED)
		return NO_SOCKET;
	__builtin_memset(&tuple, 0, sizeof(tuple));
	size = fill_tuple(&tuple, p, source_port);
	if (p->protocol == IPPROTO_TCP) {
		if (!(sk = bpf_skc_lookup_tcp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0)))
			return NO_SOCKET;
		found = tcp_socket(sk->state);
	} else {
		if (!(sk = bpf_sk_lookup_udp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0)))
			return NO_SOCKET;
		found = sk->state == BPF_TCP_ESTABLISHED ? SOCKET_CONNECTED : SOCKET_LISTENING;
	}
	bpf_sk_release(sk);
	return found;
}

/* The form that Linux 6.1 has, and later kernels still take. */
struct bpf_ct_opts {
	__s32 netns_id;
	__s32 error;
	__u8 l4proto;
	__u8 dir;
	__u8 reserved[2];
};

struct nf_conn {
	__u64 opaque;
};

#define CONNTRACK_REPLY 1

/* Where the kernel lacks these, the loader makes the lookup return NULL. */
struct nf_conn *bpf_xdp_ct_lookup(struct xdp_md *ctx, struct bpf_sock_tuple *tuple, __u32 size,
				  struct bpf_ct_opts *opts, __u32 opts_size) __ksym;
void bpf_ct_release(struct nf_conn *conn) __ksym;

GLOBAL int conntrack_says_reply(struct xdp_md *ctx, const struct packet *p)
{
	struct bpf_sock_tuple tuple __attribute__((aligned(8)));
	struct bpf_ct_opts opts = { .netns_id = BPF_F_CURRENT_NETNS };
	struct nf_conn *conn;

	if (!p)
		return false;
	__builtin_memset(&tuple, 0, sizeof(tuple));
	opts.l4proto = p->protocol;
	conn = bpf_xdp_ct_lookup(ctx, &tuple, fill_tuple(&tuple, p, p->source_port), &opts,
				 sizeof(opts));
	if (!conn)
		return false;
	bpf_ct_release(conn);
	return opts.dir == CONNTRACK_REPLY;
}
