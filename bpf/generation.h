/*
 * A generation is one policy, compiled. The root slot points to the one in
 * force, and swapping that slot is the only way in which a policy changes. A
 * packet reads it once, so none sees parts of two policies.
 */
#pragma once

#include "packet.h"
#include "table.h"

enum generation_layout {
	MAX_RULES = 256,
	RULE_SET_WORDS = MAX_RULES / 64,
	MAX_RULE_LIMITS = 12, /* a rule's own, and capacity */
	MAX_LIMITS = (MAX_RULES + 1) * 6,
	TAG_BITS = 16,
};

/* Who goes first in a shared bucket: a tier is priority * RANKS + rank, or one for admin ports. */
enum tier {
	RANK_STRANGER,
	RANK_RETURNING,
	RANK_KNOWN,
	RANK_ESTABLISHED,
	RANKS,

	TIER_ADMIN = 3 * RANKS,
	TIER_ADMIN_ESTABLISHED,
	TIERS,
};

enum algorithm {
	TOKEN_BUCKET,
	FIXED_WINDOW,
	SLIDING_WINDOW,
	LEAKY_BUCKET,
};

enum limit_flag {
	COUNTS_BYTES = 1 << 0,
	IS_RANKED = 1 << 1,  /* keeps part of its burst for better tiers */
	IS_SINGLE = 1 << 2,  /* one bucket, the first of its table */
	IS_FLEET = 1 << 3,   /* this host may have only a share */
	FEEDS_BANS = 1 << 4, /* its drops count towards a ban */
};

/* Amounts are in ticks shifted above the tag, as in a bucket; a sliding window's are plain. */
struct limit {
	struct hashed_table table;
	struct ratio ticks_per_ns;
	__u64 clock_offset;
	__u64 burst;
	__u64 horizon; /* a greater debt is a time long past that has wrapped round */
	__u8 algorithm;
	__u8 flags;
	__u8 shift; /* from a packet or byte to an amount */
	__u8 reason;
	__u32 id; /* in the shares map */

	struct address masks[2]; /* by IS_IPV6 */
	__u64 max_cost;
	__u64 ceiling; /* a greater debt was run up under an earlier, larger burst */
	__u64 period;  /* of a window, in nanoseconds */
	__u64 unix_offset;

	struct ratio ns_per_tick;
	__u64 dither;
	__u64 batch;
	__u64 allowances[TIERS];
	__u8 slices;
	__u8 mark_bits;
	__u8 entry_lines;
};

struct ban_rule {
	struct hashed_table table;
	__u64 duration;
	__u32 after;
	__u32 within_ms;
};

enum rule_flag {
	RULE_ENFORCED = 1 << 0,
	RULE_DROPS = 1 << 1,
	RULE_SHED = 1 << 2,
	RULE_BANS = 1 << 3,
	RULE_RANKED = 1 << 4,
	RULE_QUEUES = 1 << 5,
	RULE_PLAIN = 1 << 6, /* one per-source token bucket and nothing else */
};

struct rule {
	__u8 flags;
	__u8 priority;
	__u8 limit_count;
	__u8 enforced_count; /* these come first, and the rest only observe */
	__u16 row;
	__u16 limits[MAX_RULE_LIMITS];
	struct ban_rule ban;
};

struct rule_set {
	__u64 words[RULE_SET_WORDS];
};

/* Where the parts of a list table begin, in words. lists.h describes them. */
struct list_index {
	__u32 slot;
	__u32 listings;
	__u32 ipv4_filter_bits; /* of a word's index; 0 if no IPv4 address is listed */
	__u32 ipv4_has_subnets;
	__u32 ipv4_directory;
	__u32 ipv4_bounds;
	__u32 ipv6_levels;
	__u32 ipv6_filter;
	__u32 ipv6_filter_bits;
	__u32 ipv6_bounds;
	__u32 ipv6_count;
};

/* A feature that the policy does not use costs one test of this word. */
enum feature {
	HOST_ENFORCED = 1 << 0,
	USES_FINE_CLOCK = 1 << 1,
	USES_SOURCE_LISTS = 1 << 2,
	USES_CONDITIONS = 1 << 3,
	USES_QUEUE = 1 << 4,
	USES_RANKS = 1 << 5,
	HAS_SHORTCUT = 1 << 6, /* the first rule is plain, enforced and matches everything */
};

struct generation {
	__u64 deadline; /* from then on the fallback is in force */
	__u32 features;
	__u16 rule_count;
	__u16 named_dhcp_ports;

	/* The rule after the last is for traffic that matches none. */
	struct rule rules[MAX_RULES + 1];
	struct limit limits[MAX_LIMITS];

	struct list_index sources;
	struct list_index destinations;
	struct hashed_table ranks;
	__u32 port_table;
	__u32 source_port_table;
	__u32 tickets; /* a power of two */

	/* The rules that a packet can still match, given one fact about it. */
	struct rule_set if_unlisted_source;
	struct rule_set if_unlisted_destination;
	struct rule_set if_no_ports;
	struct rule_set if_not_syn;
	struct rule_set if_protocol[256];

	struct port_set admin_ports;

	/* Hints, and the only parts that the program changes. See reply.h. */
	struct port_set outgoing_ports;
	__u32 first_outgoing_port;
};

enum generation_key {
	CURRENT,
	FALLBACK,
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_ARRAY);
			__uint(max_entries, FALLBACK + 1);
			__uint(key_size, sizeof(__u32));
			__uint(value_size, sizeof(struct generation));
		});
} root SEC(".maps");

INLINE struct generation *generation_at(__u64 now)
{
	__u32 key = CURRENT;
	void *pair = bpf_map_lookup_elem(&root, &key);
	struct generation *gen = pair ? bpf_map_lookup_elem(pair, &key) : NULL;

	if (!gen || LIKELY(now < gen->deadline))
		return gen;
	key = FALLBACK;
	return bpf_map_lookup_elem(pair, &key);
}

/* The array accessors clamp, for the verifier's sake; user space never stores a bad index. */

INLINE const struct rule *rule_at(const struct generation *gen, __u64 index)
{
	OPAQUE(index);
	if (UNLIKELY(index > MAX_RULES))
		return &gen->rules[0];
	return &gen->rules[index];
}

INLINE const struct limit *limit_at(const struct generation *gen, __u64 index)
{
	OPAQUE(index);
	if (UNLIKELY(index >= MAX_LIMITS))
		return &gen->limits[0];
	return &gen->limits[index];
}
