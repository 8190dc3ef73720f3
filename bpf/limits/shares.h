/*
 * A host's share of a fleet's limit. In a bucket, a host with a third of it pays three
 * times the cost for each packet, which divides the rate and the burst alike. A window
 * counts whole packets up to a third of its size, so a larger share helps at once.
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

INLINE __u64 share_multiplier(const struct limit *limit, const struct packet *p)
{
	struct share_key key = {
		.source = bucket_key(limit, p),
		.limit = limit->id,
		.ipv6 = limit->flags & IS_SINGLE ? 0 : p->flags & IS_IPV6,
	};
	struct share *share = bpf_map_lookup_elem(&shares, &key);

	if (!share)
		return WHOLE_SHARE;
	return p->now < share->until ? share->multiplier : share->multiplier_after;
}

INLINE __u64 cost_in_fleet(const struct limit *limit, const struct packet *p, __u64 cost)
{
	cost = (cost >> TAG_BITS) * share_multiplier(limit, p);
	return cost < limit->max_cost ? cost & ~TAG_MASK : limit->max_cost;
}

/* The part of a window that is other hosts', to the nearest packet or byte. */
GLOBAL __u64 lent_to_fleet(const struct limit *limit, const struct packet *p, __u64 size)
{
	__u64 multiplier;

	if (!limit || !p)
		return 0;
	multiplier = share_multiplier(limit, p);
	return size - (size * WHOLE_SHARE + multiplier / 2) / multiplier;
}
