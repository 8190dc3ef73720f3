/*
 * The MAC addresses that the host and its guests send from. A bridge's port also gets
 * frames for other machines. Answering one would use that machine's address, and the
 * switch would then send its traffic here, or shut the port.
 */
#pragma once

#include <linux/if_ether.h>
#include "../parse/headers.h"

enum mac_layout {
	MAC_BITS = 13,
};

/* Of two that share a word, the one that sent last has it. */
struct own_macs {
	__u64 words[1 << MAC_BITS];
};

DIRECT_MAP(own_macs, struct own_macs)

INLINE __u64 mac_at(const void *bytes)
{
	const __u16 *parts = bytes;

	return parts[0] | (__u64)parts[1] << 16 | (__u64)parts[2] << 32;
}

INLINE __u64 *mac_word(__u64 mac)
{
	return &own_macs()->words[mac * GOLDEN_RATIO >> (64 - MAC_BITS)];
}

INLINE void note_own_mac(const struct __sk_buff *skb)
{
	const struct ethhdr *eth = (void *)(long)skb->data;
	__u64 mac;

	/* A tunnel's packets have no Ethernet header. */
	if ((void *)(eth + 1) > (void *)(long)skb->data_end || eth->h_proto != skb->protocol)
		return;
	mac = mac_at(eth->h_source);
	if (SHARED(*mac_word(mac)) != mac)
		SHARED(*mac_word(mac)) = mac;
}

/*
 * The addresses that send with a VLAN tag, by hash. A frame that comes for one without a
 * tag has had it stripped by the NIC, and an answer would go to the native VLAN.
 */
struct tagged_senders {
	__u8 of[1 << 16];
};

DIRECT_MAP(tagged_senders, struct tagged_senders)

INLINE __u8 *tagged_sender(const struct address *a)
{
	return &tagged_senders()->of[mix(mix(a->hi) + a->lo) >> 48];
}

INLINE void note_tagged_sender(const struct address *a)
{
	if (!*tagged_sender(a))
		*tagged_sender(a) = true;
}

INLINE bool has_lost_its_tag(const struct packet *p)
{
	return p->ip_at == ETH_HLEN && *tagged_sender(&p->to);
}

/* Whether an answer may swap the frame's addresses. A trial's are taken to be the host's. */
INLINE bool is_answerable(const struct xdp_md *ctx, const struct packet *p)
{
	const struct ethhdr *eth = (void *)(long)ctx->data;
	__u64 mac;

	if ((void *)(eth + 1) > (void *)(long)ctx->data_end ||
	    (eth->h_dest[0] | eth->h_source[0]) & 1)
		return false;
	mac = mac_at(eth->h_dest);
	return p->flags & IS_TRIAL || (SHARED(*mac_word(mac)) == mac && !has_lost_its_tag(p));
}
