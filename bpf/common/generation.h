/*
 * A generation is one policy, compiled. The root's serial number says which is
 * in force, and storing that number is the only way in which a policy changes.
 * A packet reads it once, so none sees parts of two policies.
 */
#pragma once

#include "../rules/fields.h"
#include "table.h"

enum generation_layout {
	MAX_RULES = 256,
	RULE_SET_WORDS = MAX_RULES / 64,
	MAX_CLASSES = 4096,
	MAX_RULE_LIMITS = 12, /* a rule's own, and capacity */
	MAX_BAN_LIMITS = 6,
	MAX_LIMITS = (MAX_RULES + 1) * 6,
	MAX_SUBNETS = 32,
	MAX_TUNNELS = 32,
	TAG_BITS = 16,
	ALLOWANCE_BITS = 15,
	BLOCK_HASH_BITS = 12,
	DOUBLING = 8, /* in a logarithm */
	LOGS = 1024,
};

/* What people are told of a packet's standing in a shared bucket. See ranks.h. */
enum rank {
	RANK_SUSPECT,
	RANK_STRANGER,
	RANK_RETURNING,
	RANK_KNOWN,
	RANK_ESTABLISHED,
	RANKS,

	RANK_ADMIN = RANKS,
	NO_RANK,
};

/* Those of rules come first. */
enum priority {
	PRIORITY_ADMIN = 3,
	PRIORITIES,
};

INLINE enum rank shown_rank(const struct packet *p)
{
	if (!(p->flags & HAS_RANK))
		return NO_RANK;
	return p->priority == PRIORITY_ADMIN ? RANK_ADMIN : p->rank;
}

/* The part of a shared bucket's burst that is one priority's, in 2^-ALLOWANCE_BITS of it. */
struct band {
	__u16 bottom;
	__u16 height;
};

enum algorithm {
	TOKEN_BUCKET,
	FIXED_WINDOW,
	SLIDING_WINDOW,
	LEAKY_BUCKET,
};

enum limit_flag {
	COUNTS_BYTES = 1 << 0,
	IS_RANKED = 1 << 1,	 /* keeps part of its burst for what has not grown */
	IS_SINGLE = 1 << 2,	 /* one bucket, the first of its table */
	IS_FLEET = 1 << 3,	 /* this host may have only a share */
	FEEDS_BANS = 1 << 4,	 /* its drops count towards a ban */
	BY_DESTINATION = 1 << 5, /* picks the bucket by that address, not by the source */
	IS_INTRICATE = 1 << 6,	 /* anything but a token bucket of this host's own */
	IS_ALONE = 1 << 7,	 /* it has no ranks, and its packets meet no other limit */
};

/* Amounts are in ticks shifted above the tag, as in a bucket; a sliding window's are plain. */
struct limit {
	struct hashed_table table;
	struct ratio ticks_per_ns;
	__u64 clock_offset;
	__u64 burst;
	__u64 horizon;	 /* a greater debt is a time long past that has wrapped round */
	__u64 unit_cost; /* of a packet, or of a byte */

	__u64 ceiling; /* a greater debt was run up under an earlier, larger burst */
	__u64 least;   /* no allowance is less */
	__u64 max_cost;
	__u8 algorithm;
	__u8 flags;
	__u8 reason;
	__u8 slices;
	__u16 index; /* in the generation */
	__u16 knee;  /* the score that may use half of its band */
	struct band bands[PRIORITIES];
	__u32 id; /* in the shares map; a hold's place */
	struct address masks[ADDRESS_KINDS];
	__u8 prefixes[ADDRESS_KINDS]; /* the lengths of the masks */
	__u8 labels; /* if set, so many of a query's name stand in for the destination */
	__u8 zero;   /* like the generation's */

	__u64 overdraft; /* for the later fragments of a datagram that was let in */
	__u64 period;	 /* of a window, in nanoseconds */
	__u64 unix_offset;
	struct ratio ns_per_tick;
	__u64 batch;
	__u8 mark_bits;
	__u8 entry_lines;
};

struct ban_rule {
	struct hashed_table table;
	__u64 duration;
	__u32 after;
	__u32 within_ms;
	__u32 summary;	   /* a line of the first chunk */
	__u16 limit_count; /* of the limits that feed it, one for each size of prefix */
	__u16 limits[MAX_BAN_LIMITS];
};

struct connection_limit {
	struct hashed_table table;
	__u64 most; /* for each source; 0 if there is no limit */
};

enum rule_flag {
	RULE_ENFORCED = 1 << 0,
	RULE_DROPS = 1 << 1,
	RULE_SHED = 1 << 2,
	RULE_BANS = 1 << 3,
	RULE_BANS_AT_ADMIN_PORTS = 1 << 4, /* since it names one */
	RULE_RANKED = 1 << 5,
	RULE_QUEUES = 1 << 6,
	RULE_NEEDS_EXACT_TIME = 1 << 7,
	RULE_ENFORCES_RANKS = 1 << 8,
	RULE_IS_PICKY = 1 << 9, /* it has conditions beyond the common fields and its sources */
	RULE_MEETS_CONNECTION_LIMIT = 1 << 10, /* its own, or perhaps another rule's */
	RULE_READS_DNS = 1 << 11,
	RULE_TRUNCATES = 1 << 12,
	RULE_PROVES = 1 << 13, /* it takes the TCP that follows a truncated answer */
};

struct rule {
	struct verdict within; /* that of a packet which it lets in */
	__u16 flags;
	__u8 priority;
	__u8 limit_count;
	__u8 enforced_count; /* these come first, and the rest only observe */
	/* The enforced limit that refused last, if one has lately: see limits.h. */
	__u16 likeliest;
	__u16 likeliest_at;
	__u16 limits[MAX_RULE_LIMITS];
	__u64 until;
	struct ban_rule ban;
	struct pattern payload;
	struct connection_limit connections;
};

struct rule_set {
	__u64 words[RULE_SET_WORDS];
};

/* Where the parts of a list table begin, in words. lists.h describes them. */
struct list_index {
	__u32 table;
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

	/* By family: a bit for each hash of the addresses' top bits under which none is listed. */
	__u64 block_masks[2];
	__u64 clear_blocks[2][(1 << BLOCK_HASH_BITS) / 64];
};

struct prefix {
	struct address address;
	struct address mask;
	__u64 ipv6;
};

INLINE bool covers(const struct prefix *prefix, const struct address *a, bool ipv6)
{
	return !(((a->hi & prefix->mask.hi) ^ prefix->address.hi) |
		 ((a->lo & prefix->mask.lo) ^ prefix->address.lo) | (prefix->ipv6 ^ ipv6));
}

/* How the outer packets of a filtered tunnel arrive. */
struct tunnel {
	struct prefix peer;
	__u32 protocol;
	__u32 port; /* 0 if the protocol has none */
};

/* A feature that the policy does not use costs one test of this word. */
enum feature {
	HOST_ENFORCED = 1 << 0,
	USES_SOURCE_LISTS = 1 << 1,
	USES_CONDITIONS = 1 << 2,
	USES_DNS = 1 << 3,
	LIMITS_ANYTHING = 1 << 5,
	USES_HOLDS = 1 << 6,
};

/* A class is the index of a set of rules, with these above it. */
enum class_flag {
	MAY_BE_CONTROL = MAX_CLASSES << 0, /* a protocol or a port; or a tunnel's */
	IS_ADMIN_PORT = MAX_CLASSES << 1,
	IS_SERVED_PORT = MAX_CLASSES << 2,   /* a rule names it for UDP */
	IS_OUTGOING_PORT = MAX_CLASSES << 3, /* the kernel gives it to clients */
};

struct generation {
	__u64 deadline; /* from then on the fallback is in force; below 2^63 */
	__u64 serial;	/* twice the root's, and one more in a fallback */
	__u32 features;
	__u32 zero; /* the verifier does not know that it is: see parse.h */
	__u16 rule_count;
	__u16 subnet_count;
	__u32 tickets; /* a power of two */
	__u8 logs[LOGS];
	struct hashed_table memories;
	struct list_index sources;
	struct list_index destinations;
	struct rule_set if_unlisted_source;
	struct rule_set if_unlisted_destination;
	__u8 bit_numbers[64]; /* see rules.h */
	__u64 small_words[RULE_SET_WORDS]
			 [SMALL_FIELD_ENTRIES]; /* of the rule sets below, nearer to hand */
	struct prefix subnets[MAX_SUBNETS];	/* those on the host's links */

	/* See queries.h. */
	struct hashed_table names;
	struct rule_set if_unnamed;
	struct rule_set if_no_query;
	__u8 name_depths[128]; /* whether a rule has a name of so many labels */
	__u64 query_depth;     /* the most labels that anything looks at */

	/* The rule after the last is for traffic that matches none. */
	struct rule rules[MAX_RULES + 1];
	struct limit limits[MAX_LIMITS];

	/* For each value of each field, the class of the rules that a packet can still match. */
	__u16 classes[FIELD_ENTRIES];
	struct rule_set rule_sets[MAX_CLASSES];

	__u16 tunnel_count;
	struct tunnel tunnels[MAX_TUNNELS];
};

struct generations {
	struct generation current;
	struct generation fallback;
};

/* A commit fills the pair that is not in use. */
struct generation_pairs {
	struct generations even;
	struct generations odd;
};

struct root {
	__u64 serial; /* 0 before the first commit */
	__u64 secret; /* keys the hashes of the tables that outlive policies */
	__u64 created;
};

DIRECT_MAP(root, struct root)
DIRECT_MAP(generation_pairs, struct generation_pairs)

/* The pairs make a row of four. */
INLINE struct generation *nth_generation(__u64 n)
{
	struct generation *gen;

	OPAQUE(n);
	gen = &generation_pairs()->even.current + n % 4;
	OPAQUE(gen); /* or the compiler would work the address out anew at each use */
	return gen;
}

/* Which is in force. A branch for the deadline would double the verifier's work. */
INLINE __u64 generation_at(__u64 now)
{
	__u64 current = SHARED(root()->serial) % 2 * 2;

	return current + ((nth_generation(current)->deadline - 1 - now) >> 63);
}

/* The array accessors clamp, for the verifier's sake; user space never stores a bad index. */

INLINE struct rule *rule_at(struct generation *gen, __u64 index)
{
	struct rule *rule;

	OPAQUE(index);
	if (UNLIKELY(index > MAX_RULES))
		index = 0;
	rule = &gen->rules[index];
	OPAQUE(rule);
	return rule;
}

INLINE const struct limit *limit_at(const struct generation *gen, __u64 index)
{
	const struct limit *limit;

	OPAQUE(index);
	if (UNLIKELY(index >= MAX_LIMITS))
		index = 0;
	limit = &gen->limits[index];
	OPAQUE(limit);
	return limit;
}

/* The logarithm of a positive number, rounded down. It stops growing at 2^24. */
INLINE __s64 log_of(const struct generation *gen, __u64 x)
{
	__u64 halvings = 0;

	if (UNLIKELY(x >= LOGS)) {
		halvings = x < LOGS << 7 ? 7 : 14;
		x = MIN(x >> halvings, LOGS - 1);
	}
	OPAQUE(x);
	return gen->logs[x % LOGS] + halvings * DOUBLING;
}

/* The flags of a packet's destination port or, if it has none, of its protocol. */
INLINE __u32 service_flags(const struct generation *gen, const struct packet *p)
{
	if (LIKELY(p->flags & HAS_PORTS))
		return gen->classes[AT_PORT + p->port];
	return gen->classes[AT_PROTOCOL + p->protocol];
}
