/* Sources that the host's operator or its applications vouch for. They are kept as bans are. */
#pragma once

#include "../screen/host_bans.h"

BAN_MAP(vouches);
DIRECT_MAP(vouch_filter, struct ban_filter)

/* A busy site vouches for enough sources to fill that filter, and forged ones must still be
 * cleared. */
struct vouch_bits {
	__u64 words[(1 << FINE_BAN_BITS) / 64];
};

DIRECT_MAP(vouch_bits, struct vouch_bits)

GLOBAL int find_vouch(__u64 hi, __u64 lo, __u32 ipv6, __u64 now)
{
	return is_covered(&vouches, vouch_filter(), hi, lo, ipv6, now);
}

INLINE bool is_vouched(const struct packet *p)
{
	return UNLIKELY(p->now < vouch_filter()->until) &&
	       may_be_covered(vouch_filter(), vouch_bits()->words, p) &&
	       find_vouch(p->from.hi, p->from.lo, !!(p->flags & IS_IPV6), p->now);
}
