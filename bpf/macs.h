/*
 * The MAC addresses that the host and its guests send from. A bridge's port also gets
 * frames for other machines. Answering one would use that machine's address, and the
 * switch would then send its traffic here, or shut the port.
 */
#pragma once

#include <linux/if_ether.h>
#include "base.h"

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

/* Whether an answer may swap the frame's addresses. A trial's are taken to be the host's. */
INLINE bool is_answerable(const struct xdp_md *ctx, bool trial)
{
	const struct ethhdr *eth = (void *)(long)ctx->data;
	__u64 mac;

	if ((void *)(eth + 1) > (void *)(long)ctx->data_end ||
	    (eth->h_dest[0] | eth->h_source[0]) & 1)
		return false;
	mac = mac_at(eth->h_dest);
	return trial || SHARED(*mac_word(mac)) == mac;
}
