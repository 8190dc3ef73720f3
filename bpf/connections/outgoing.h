/* The tc program that notes the host's connections from what it sends. It changes no packet. */
#pragma once

#include <linux/pkt_cls.h>
#include "../common/cpu.h"
#include "../parse/parse.h"
#include "macs.h"
#include "outgoing_tcp.h"
#include "outgoing_udp.h"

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

/* Reads a usual Ethernet frame with no call. Its offsets count from the IP header. */
INLINE bool parse_outgoing_in_place(const struct __sk_buff *skb, struct packet *p)
{
	const __be16 *type = (void *)(long)skb->data + 2 * ETH_ALEN;
	const void *end = (void *)(long)skb->data_end;
	__u64 room = skb->len - ETH_HLEN;
	bool usual;

	if ((void *)type + sizeof(struct usual_ipv4) > end || *type != skb->protocol)
		return false;
	if (*type == bpf_htons(ETH_P_IP)) {
		p->transport_at = sizeof(struct iphdr);
		usual = read_usual_ipv4((const void *)type, p, room, 0);
	} else {
		p->transport_at = sizeof(struct ipv6hdr);
		usual = *type == bpf_htons(ETH_P_IPV6) &&
			(void *)type + sizeof(struct usual_ipv6) <= end &&
			read_usual_ipv6((const void *)type, p, room, 0);
	}
	/* A tunnel's packet has no Ethernet header, and must not pass for one by chance. */
	return usual && p->ip_length == room;
}

/* Each request earns one reply or error. */
GLOBAL int note_ping(const struct packet *p, __u64 hash)
{
	struct connection c = { .state = SPOKE_FIRST, .flags = OPENED_HERE, .credit = 1 };
	struct connection *found = find_connection(hash);

	if (!p)
		return 0;
	if (found && found->expiry > seconds(p))
		c.credit = MIN(found->credit + 1, FULL_CREDIT);
	c.expiry = seconds(p) + ASKING_SECONDS;
	return put_connection(hash, &c);
}

/*
 * The socket has gone. The error quotes an incoming packet, which needs no turning round.
 * The entry stays, to say who began the flow if the client comes back to its port.
 */
INLINE void note_unreachable(struct __sk_buff *skb, struct packet *p, __u32 type, __u32 origin)
{
	__u32 now = seconds(p);
	struct connection *c;

	if (copy_outgoing_ip(skb, p, type, p->transport_at + ICMP_HEADER, origin) == PARSED_IP &&
	    p->protocol == IPPROTO_UDP && (c = find_connection(flow_hash(p))))
		c->expiry = MIN(c->expiry, now);
}

SEC("tc")
int note_outgoing(struct __sk_buff *skb)
{
	__u32 origin = BPF_HDR_START_NET, at = 0;
	__be16 type = skb->protocol;
	struct packet p = {};
	__u64 hash;

	note_own_mac(skb);
	if (UNLIKELY(!parse_outgoing_in_place(skb, &p))) {
		if (is_vlan_tag(type)) {
			origin = BPF_HDR_START_MAC;
			at = skip_tags(
				(struct buffers){ .skb = skb, .outgoing = true, .origin = origin },
				&type);
		}
		if (copy_outgoing_ip(skb, &p, type, at, origin) != PARSED_IP)
			return TC_ACT_UNSPEC;
	}
	if (UNLIKELY(at | skb->vlan_present))
		note_tagged_sender(&p.from);
	p.now = rough_time();
	if (UNLIKELY(!(p.flags & HAS_PORTS)) && !is_echo_request(&p)) {
		if (says_unreachable(&p))
			note_unreachable(skb, &p, type, origin);
		return TC_ACT_UNSPEC;
	}
	turn_round(&p);
	hash = flow_hash(&p);
	if (p.flags & IS_TCP)
		note_tcp(skb, &p, hash);
	else if (p.flags & HAS_PORTS)
		note_udp(skb, &p, hash);
	else
		note_ping(&p, hash);
	return TC_ACT_UNSPEC;
}
