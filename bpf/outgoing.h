/* The tc program that notes the host's connections from what it sends. It changes no packet. */
#pragma once

#include <linux/pkt_cls.h>
#include "macs.h"
#include "outgoing_tcp.h"
#include "outgoing_udp.h"
#include "parse_copy.h"

INLINE void turn_round(struct packet *p)
{
	struct address from = p->from;
	__u16 source_port = p->source_port;

	p->from = p->to;
	p->to = from;
	p->source_port = p->port;
	p->port = source_port;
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

	note_own_mac(skb);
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
