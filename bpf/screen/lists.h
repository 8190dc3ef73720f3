/*
 * Address lists. All the lists that a source, or a destination, is looked up
 * in are merged into one table. A few bits in the generation clear most addresses
 * if the lists are short. The table has:
 *
 *  - a Bloom filter, which clears nearly all unlisted addresses with one word,
 *    and a second for the rest: one of twice the size would miss the cache more;
 *  - bounds, the sorted addresses at which membership changes, each naming the
 *    listing that holds from there on;
 *  - for IPv4, a directory of the bounds in each filter word's block of addresses;
 *  - the listings, a line each. The first is empty.
 */
#pragma once

#include "../common/generation.h"

enum list_layout {
	LISTED_ALLOW = 1 << 0,
	LISTED_DENY = 1 << 1,

	LIST_FILTERS = 2,
	IPV6_LEVELS = 4, /* the filter hashes prefixes of 16, 32, 48 and 64 bits */
	IPV6_BOUND_WORDS = 4,
};

#define MAX_SEARCH_STEPS 24 /* two bounds an entry, 4 million entries */

struct listing {
	struct rule_set rules;
	__u64 flags;
};

/* A key sets four bits of one word of a filter. */
INLINE bool word_has(__u64 word, __u64 hash)
{
	return word >> (hash >> 58) & word >> (hash >> 52 & 63) & word >> (hash >> 46 & 63) &
	       word >> (hash >> 8 & 63) & 1;
}

INLINE __u64 filter_hash(__u64 key, __u32 filter)
{
	return filter ? mix(mix(key)) : mix(key);
}

/* The top of the address picks the word, which holds both its addresses and its /24s. */
INLINE bool ipv4_filter_has(const struct list_index *index, __u32 filter, __u64 address)
{
	__u32 bits = index->ipv4_filter_bits;
	__u64 word = read_word(index->table, (filter << bits) + (address >> (64 - bits)));

	return word_has(word, filter_hash(address, filter)) ||
	       (index->ipv4_has_subnets && word_has(word, filter_hash(address >> 40, filter)));
}

INLINE bool ipv6_filter_has(const struct list_index *index, __u32 filter, __u64 hi)
{
	__u32 bits = index->ipv6_filter_bits;

#pragma unroll
	for (int level = 0; level < IPV6_LEVELS; level++) {
		__u64 hash;
		__u32 word;

		if (!(index->ipv6_levels >> level & 1))
			continue;
		hash = filter_hash((hi >> (48 - 16 * level)) + level, filter);
		word = (filter << bits) + ((__u32)(hash >> 14) >> (32 - bits));
		if (word_has(read_word(index->table, index->ipv6_filter + word), hash))
			return true;
	}
	return false;
}

INLINE bool filter_has(const struct list_index *index, __u32 filter, __u64 hi, bool ipv6)
{
	return ipv6 ? ipv6_filter_has(index, filter, hi) : ipv4_filter_has(index, filter, hi);
}

INLINE bool may_be_listed(const struct list_index *index, __u64 hi, __u64 ipv6)
{
	__u64 block = (hi & index->block_masks[ipv6]) * GOLDEN_RATIO >> (64 - BLOCK_HASH_BITS);

	return !(index->clear_blocks[ipv6][block / 64] >> (block % 64) & 1);
}

/* An IPv4 bound is address << 32 | listing; a directory entry is first << 32 | count. */
INLINE __u32 search_ipv4(const struct list_index *index, __u64 address)
{
	__u64 block = address >> (64 - index->ipv4_filter_bits);
	__u64 entry = read_word(index->table, index->ipv4_directory + block);
	__u64 first = index->ipv4_bounds + (entry >> 32), count = (__u32)entry;

#pragma nounroll
	for (int i = 0; i < MAX_SEARCH_STEPS && count > 1; i++) {
		if (read_word(index->table, first + count / 2) >> 32 <= address >> 32)
			first += count / 2;
		count -= count / 2;
	}
	return read_word(index->table, first);
}

struct ipv6_bound {
	struct address address;
	__u64 listing;
	__u64 unused;
};

INLINE struct ipv6_bound *ipv6_bound_at(const struct list_index *index, __u64 n)
{
	__u64 word = index->ipv6_bounds + n * IPV6_BOUND_WORDS;
	struct ipv6_bound *pair = line_at(index->table, word / LINE_WORDS);

	return pair ? &pair[word / IPV6_BOUND_WORDS % 2] : NULL;
}

INLINE __u32 search_ipv6(const struct list_index *index, const struct address *a)
{
	__u64 first = 0, count = index->ipv6_count;
	struct ipv6_bound *b;

#pragma nounroll
	for (int i = 0; i < MAX_SEARCH_STEPS && count > 1; i++) {
		b = ipv6_bound_at(index, first + count / 2);
		if (!b)
			return 0;
		if (b->address.hi < a->hi || (b->address.hi == a->hi && b->address.lo <= a->lo))
			first += count / 2;
		count -= count / 2;
	}
	b = ipv6_bound_at(index, first);
	return b ? b->listing : 0;
}

GLOBAL int search_lists(const struct list_index *index, const struct address *a, __u32 ipv6)
{
	if (!index || !a || !(ipv6 ? index->ipv6_filter_bits : index->ipv4_filter_bits) ||
	    LIKELY(!filter_has(index, 0, a->hi, ipv6)) || !filter_has(index, 1, a->hi, ipv6))
		return 0;
	return ipv6 ? search_ipv6(index, a) : search_ipv4(index, a->hi);
}

/* Returns the number of the address's listing. */
INLINE __u32 look_up(const struct list_index *index, const struct address *a, __u64 ipv6)
{
	return UNLIKELY(may_be_listed(index, a->hi, ipv6)) ? search_lists(index, a, ipv6) : 0;
}

INLINE const struct listing *listing_at(const struct list_index *index, __u32 number)
{
	return UNLIKELY(number) ? line_at(index->table, index->listings / LINE_WORDS + number)
				: NULL;
}

INLINE __u64 listing_flags(const struct list_index *index, __u32 number)
{
	const struct listing *listing = listing_at(index, number);

	return listing ? listing->flags : 0;
}
