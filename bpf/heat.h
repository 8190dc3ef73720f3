/*
 * Heat puts light senders first among equals. It is a debt of time to which each
 * packet adds, but only half as much for every second that is owed. So it settles
 * at about log2(packets a second) seconds, for any rate and with one word a sender.
 *
 * An IPv6 /48 is one sender here, since its owner has 65,536 sources to choose from.
 */
#pragma once

#include "generation.h"

enum heat_layout {
	HEAT_BITS = 19,	      /* 4% of senders share a word with one of 20,000 bots */
	HEAT_LEVEL = 1 << 16, /* a second, in units of 2^HEAT_TIME_SHIFT nanoseconds */
	HEAT_TIME_SHIFT = 14,
	HOTTEST = 16 * HEAT_LEVEL - 1,
};

#define LIGHTEST (2 * HEAT_LEVEL) /* up to 2 packets a second */
#define WARM (3 * HEAT_LEVEL)	  /* over 4 packets a second */
#define LIGHT (5 * HEAT_LEVEL)	  /* up to 16 packets a second */

struct heats {
	__u32 cool_at[1 << HEAT_BITS];
};

DIRECT_MAP(heats, struct heats)

/* What so many packets make of a heat. */
INLINE __u32 warmer(__u32 heat, __u32 packets)
{
	return heat + MIN(packets * HEAT_LEVEL >> (heat / HEAT_LEVEL), HEAT_LEVEL);
}

INLINE __u32 *heat_word(const struct generation *gen, const struct packet *p, __u64 hash)
{
	if ((p->flags & (IS_IPV6 | IS_OWN_SOURCE)) == IS_IPV6)
		hash = mix(p->from.hi >> 16 ^ gen->memories.seed);
	return &heats()->cool_at[hash >> (64 - HEAT_BITS)];
}

INLINE __u32 heat_in(const __u32 *cool_at, const struct packet *p)
{
	__u32 heat = SHARED(*cool_at) - (p->now >> HEAT_TIME_SHIFT);

	return heat > HOTTEST + HEAT_LEVEL ? 0 : heat; /* more is a time in the past */
}

/* Returns the sender's heat before these packets, which add to it unless it has reached most. */
INLINE __u32 warm(const struct generation *gen, const struct packet *p, __u64 hash, __u32 most,
		  __u32 packets)
{
	__u32 *cool_at = heat_word(gen, p, hash), heat = heat_in(cool_at, p);

	if (heat < most && !(p->flags & IS_DRY))
		SHARED(*cool_at) = (p->now >> HEAT_TIME_SHIFT) + warmer(heat, packets);
	return heat;
}

INLINE __u32 depth_of_heat(__u32 heat)
{
	return MIN(heat, HOTTEST) / ((HOTTEST + 1) / (DEEPEST + 1));
}
