/* Sources that the host's operator or its applications vouch for. They are kept as bans are. */
#pragma once

#include "host_bans.h"

BAN_MAP(vouches);
DIRECT_MAP(vouch_filter, struct ban_filter)

GLOBAL int find_vouch(__u64 hi, __u64 lo, __u32 ipv6, __u64 now)
{
	return is_covered(&vouches, vouch_filter(), hi, lo, ipv6, now);
}

INLINE bool is_vouched(const struct packet *p)
{
	return UNLIKELY(may_be_covered(vouch_filter(), p)) &&
	       find_vouch(p->from.hi, p->from.lo, !!(p->flags & IS_IPV6), p->now);
}
