/*
 * Address lists. All the lists that a source, or a destination, is looked up
 * in are merged into one table:
 *
 *  - a filter, which clears nearly every unlisted address with one bit;
 *  - bounds, the sorted addresses at which membership changes, each naming the
 *    listing that holds from there on;
 *  - for IPv4, a directory of the bounds in each block of addresses;
 *  - the listings, a line each. The first is empty.
 */
#pragma once

#include "generation.h"

enum list_layout {
	LISTED_ALLOW = 1 << 0,
	LISTED_DENY = 1 << 1,

	DIRECTORY_SHIFT = 8, /* a block spans 2^8 bits of the filter */
	IPV6_LEVELS = 4,     /* the filter hashes prefixes of 16, 32, 48 and 64 bits */
	IPV6_BOUND_WORDS = 4,
};

#define MAX_SEARCH_STEPS 24 /* two bounds an entry, 4 million entries */

struct listing {
	struct rule_set rules;
	__u64 flags;
};

INLINE bool filter_has(void *table, __u64 filter, __u64 bit)
{
	return read_word(table, filter + bit / 64) >> (bit % 64) & 1;
}

/* An IPv4 bound is address << 32 | listing; a directory entry is first << 32 | count. */
INLINE __u32 search_ipv4(void *table, const struct list_index *index, __u64 address)
{
	__u64 bit = address >> (64 - index->ipv4_filter_bits), block, first, count;

	if (!index->ipv4_filter_bits || LIKELY(!filter_has(table, 0, bit)))
		return 0;
	block = read_word(table, index->ipv4_directory + (bit >> DIRECTORY_SHIFT));
	first = index->ipv4_bounds + (block >> 32);
	count = (__u32)block;
#pragma nounroll
	for (int i = 0; i < MAX_SEARCH_STEPS && count > 1; i++) {
		if (read_word(table, first + count / 2) >> 32 <= address >> 32)
			first += count / 2;
		count -= count / 2;
	}
	return read_word(table, first);
}

INLINE bool ipv6_filter_has(void *table, const struct list_index *index, __u64 hi)
{
	for (int level = 0; level < IPV6_LEVELS; level++) {
		__u64 hash = mix((hi >> (48 - 16 * level)) + level);

		if (index->ipv6_levels >> level & 1 &&
		    filter_has(table, index->ipv6_filter, hash >> (64 - index->ipv6_filter_bits)))
			return true;
	}
	return false;
}

struct ipv6_bound {
	struct address address;
	__u64 listing;
	__u64 unused;
};

INLINE struct ipv6_bound *ipv6_bound_at(void *table, const struct list_index *index, __u64 n)
{
	__u64 word = index->ipv6_bounds + n * IPV6_BOUND_WORDS;
	struct ipv6_bound *pair = line_in(table, word / LINE_WORDS);

	return pair ? &pair[word / IPV6_BOUND_WORDS % 2] : NULL;
}

INLINE __u32 search_ipv6(void *table, const struct list_index *index, const struct address *a)
{
	__u64 first = 0, count = index->ipv6_count;
	struct ipv6_bound *b;

	if (LIKELY(!ipv6_filter_has(table, index, a->hi)))
		return 0;
#pragma nounroll
	for (int i = 0; i < MAX_SEARCH_STEPS && count > 1; i++) {
		b = ipv6_bound_at(table, index, first + count / 2);
		if (!b)
			return 0;
		if (b->address.hi < a->hi || (b->address.hi == a->hi && b->address.lo <= a->lo))
			first += count / 2;
		count -= count / 2;
	}
	b = ipv6_bound_at(table, index, first);
	return b ? b->listing : 0;
}

/* Returns the number of the address's listing. */
GLOBAL int search_lists(const struct list_index *index, const struct address *a, __u32 ipv6)
{
	void *table;

	if (!index || !a || !(table = table_at(index->slot)))
		return 0;
	return ipv6 ? search_ipv6(table, index, a) : search_ipv4(table, index, a->hi);
}

INLINE const struct listing *listing_at(const struct list_index *index, __u32 number)
{
	return number ? line_at(index->slot, index->listings / LINE_WORDS + number) : NULL;
}

INLINE __u64 listing_flags(const struct list_index *index, __u32 number)
{
	const struct listing *listing = listing_at(index, number);

	return listing ? listing->flags : 0;
}
