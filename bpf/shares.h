/*
 * A host's share of a fleet's limit. A host with a third of it pays three
 * times the cost for each packet, which divides the rate and the burst alike.
 */
#pragma once

#include "bucket.h"

enum share_layout {
	MAX_SHARES = 65536,
	WHOLE_SHARE = 1 << TAG_BITS, /* the multiplier that changes nothing */
};

struct share_key {
	struct address source; /* zero for a limit with a single bucket */
	__u32 limit;
	__u32 ipv6;
};

/* A share lapses by itself, so that a dead agent needs no handling. */
struct share {
	__u64 until;
	__u32 multiplier;
	__u32 multiplier_after;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SHARES);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct share_key);
	__type(value, struct share);
} shares SEC(".maps");

INLINE __u64 cost_in_fleet(const struct limit *limit, const struct packet *p, __u64 cost)
{
	struct share_key key = {
		.source = bucket_key(limit, p),
		.limit = limit->id,
		.ipv6 = limit->flags & IS_SINGLE ? 0 : p->flags & IS_IPV6,
	};
	struct share *share = bpf_map_lookup_elem(&shares, &key);

	if (!share)
		return cost;
	cost = (cost >> TAG_BITS) *
	       (p->now < share->until ? share->multiplier : share->multiplier_after);
	return cost < limit->max_cost ? cost & ~TAG_MASK : limit->max_cost;
}
