/*
 * The /24s and /48s that each service has heard from in calm. Pools of resolvers and of NAT
 * addresses keep sending from addresses that are new, but from the same neighbourhoods.
 */
#pragma once

#include "memory.h"

enum neighbour_layout {
	NEIGHBOUR_BITS = 16,
	NEIGHBOUR_TICK_SHIFT = 36, /* 69 s */
	NEIGHBOUR_TICKS = 13,
};

/* A word is a tag above a time. Of two that share a word, the one that sent last has it. */
struct neighbours {
	__u32 words[1 << NEIGHBOUR_BITS];
};

DIRECT_MAP(neighbours, struct neighbours)

INLINE __u64 neighbourhood_hash(const struct generation *gen, const struct packet *p, __u64 service)
{
	return mix((prefix_of(p, 3) << 16 | service) ^ gen->memories.seed);
}

INLINE __u32 *neighbour_word(__u64 hash)
{
	return &neighbours()->words[hash >> (64 - NEIGHBOUR_BITS)];
}

INLINE __u32 neighbour_now(__u64 hash, __u64 now)
{
	return (hash >> 16 & 0xffff0000) | 1 << 16 | (__u16)(now >> NEIGHBOUR_TICK_SHIFT);
}

INLINE bool is_neighbour(const struct generation *gen, const struct packet *p, __u64 service)
{
	__u64 hash = neighbourhood_hash(gen, p, service);
	__u32 seen = SHARED(*neighbour_word(hash)), fresh = neighbour_now(hash, p->now);

	return UNLIKELY(!((seen ^ fresh) >> 16)) &&
	       ticks_since(fresh, seen, 16, 1) <= NEIGHBOUR_TICKS;
}

INLINE void note_neighbourhood(const struct generation *gen, const struct packet *p)
{
	__u64 hash = neighbourhood_hash(gen, p, service_of(p));
	__u32 fresh = neighbour_now(hash, p->now);

	if (SHARED(*neighbour_word(hash)) != fresh)
		SHARED(*neighbour_word(hash)) = fresh;
}
