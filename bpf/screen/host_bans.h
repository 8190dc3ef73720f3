/*
 * Bans by hand, which cover the whole host and expire by the clock.
 *
 * The bans are in a hash keyed by prefix. A lookup there is a call, so a bit
 * filter in front of it clears nearly every source that is not banned.
 */
#pragma once

#include "../common/packet.h"

enum host_ban_layout {
	BAN_TAG_BYTES = 40,
	NARROW_BAN_BITS = 19,
	WIDE_BAN_BITS = 16,
	FINE_BAN_BITS = 21,
};

/*
 * A prefix has one ban for each tag. They are numbered from the one that ends
 * last, so the program reads only place 0.
 */
struct ban_key {
	struct address prefix;
	__u16 length;
	__u16 ipv6;
	__u32 place;
};

struct ban_entry {
	__u64 until;
	__u8 tag[BAN_TAG_BYTES]; /* only user space reads it */
};

/* The slot is empty while there are no bans. */
#define BAN_MAP(name)                                                         \
	struct {                                                              \
		__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);                     \
		__uint(max_entries, 1);                                       \
		__type(key, __u32);                                           \
		__array(                                                      \
			values, struct {                                      \
				__uint(type, BPF_MAP_TYPE_HASH);              \
				__uint(max_entries, 1);                       \
				__uint(map_flags, BPF_F_NO_PREALLOC);         \
				__uint(key_size, sizeof(struct ban_key));     \
				__uint(value_size, sizeof(struct ban_entry)); \
			});                                                   \
	} name SEC(".maps")

BAN_MAP(bans);

/*
 * A summary of the bans. It may still show bans that have ended, but never
 * leaves out one that holds. Arrays of two are indexed by family, IPv4 first.
 */
struct ban_filter {
	__u64 until; /* when the last ban ends */
	__u32 has_wide;
	__u32 entries; /* at least as many as the hash has; only user space reads it */

	/* Bit n is set if a banned prefix has the length 128 - n. */
	__u64 lengths[2][3];

	/* Bans within one IPv4 address or IPv6 /64, by a hash of that. */
	__u64 narrow[(1 << NARROW_BAN_BITS) / 64];

	/* Wider bans, by the IPv4 /16s that they touch or a hash of the IPv6 /32s. */
	__u64 wide[2][(1 << WIDE_BAN_BITS) / 64];
};

DIRECT_MAP(ban_filter, struct ban_filter)

/* Tests the bit that the top bits of a hash pick. */
INLINE bool has_ban_bit(const __u64 *words, __u64 hash, int bits)
{
	return words[hash >> (64 - bits + 6)] >> (hash >> (64 - bits) & 63) & 1;
}

/* If there are fine bits, they are a second and larger filter for the narrow entries. */
INLINE bool may_be_covered(const struct ban_filter *filter, const __u64 *fine,
			   const struct packet *p)
{
	__u64 hi = p->from.hi;

	if (LIKELY(p->now >= filter->until))
		return false;
	if (UNLIKELY(has_ban_bit(filter->narrow, hi * GOLDEN_RATIO, NARROW_BAN_BITS)) &&
	    (!fine || has_ban_bit(fine, mix(hi), FINE_BAN_BITS)))
		return true;
	if (LIKELY(!filter->has_wide))
		return false;
	if (p->flags & IS_IPV6)
		return has_ban_bit(filter->wide[1], (hi >> 32) * GOLDEN_RATIO, WIDE_BAN_BITS);
	return has_ban_bit(filter->wide[0], hi, WIDE_BAN_BITS);
}

/*
 * Looks up the key at each of the lengths, longest first, cutting one word of
 * its prefix shorter each time. A ban that has ended does not stop the search.
 */
INLINE bool is_banned_at(void *banned, struct ban_key *key, __u64 *word, __u64 lengths,
			 __u16 longest, __u64 now)
{
	for (int i = 0; i < 64 && lengths; i++, lengths &= lengths - 1) {
		const struct ban_entry *ban;

		*word &= -(lengths & -lengths);
		key->length = longest - lowest_bit(lengths);
		ban = bpf_map_lookup_elem(banned, key);
		if (ban && now < ban->until)
			return true;
	}
	return false;
}

INLINE bool is_covered(void *map, const struct ban_filter *filter, __u64 hi, __u64 lo, __u32 ipv6,
		       __u64 now)
{
	struct ban_key key = { .prefix = { hi, lo }, .ipv6 = ipv6 };
	void *banned = bpf_map_lookup_elem(map, &key.place);
	const __u64 *lengths;

	if (!banned)
		return false;
	OPAQUE(ipv6);
	lengths = filter->lengths[ipv6 & 1];
	if (is_banned_at(banned, &key, &key.prefix.lo, lengths[0], 128, now))
		return true;
	key.prefix.lo = 0;
	if (is_banned_at(banned, &key, &key.prefix.hi, lengths[1], 64, now))
		return true;
	key.prefix.hi = 0;
	return is_banned_at(banned, &key, &key.prefix.hi, lengths[2] & 1, 0, now);
}

/* It takes the address by value, so that its caller can keep the packet in registers. */
GLOBAL int find_host_ban(__u64 hi, __u64 lo, __u32 ipv6, __u64 now)
{
	return is_covered(&bans, ban_filter(), hi, lo, ipv6, now);
}

INLINE bool may_be_banned(const struct packet *p)
{
	return may_be_covered(ban_filter(), NULL, p);
}

INLINE bool is_banned(const struct packet *p)
{
	return UNLIKELY(may_be_banned(p)) &&
	       find_host_ban(p->from.hi, p->from.lo, !!(p->flags & IS_IPV6), p->now);
}
