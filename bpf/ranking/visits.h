/*
 * Bots that wait for their answers send too slowly for any kind of packet to stand out, and no
 * faster than a visitor. But a visitor comes and goes, and a bot stays. So a hold on requests also
 * counts the seconds in which each source has asked, and those that have asked longest go last.
 */
#pragma once

#include "../limits/holds.h"
#include "senders.h"

#define VISIT_BITS 16
#define VISIT_HALF_LIFE_BITS 6 /* of seconds */
#define ONE_VISIT 16

struct visit {
	__u16 second;  /* when the source last asked */
	__u16 earlier; /* seconds in which it did, in units of ONE_VISIT */
};

/* Sources share places, so each has one in both rows, and the lower count is taken. */
struct visits {
	struct visit rows[2][1 << VISIT_BITS];
};

DIRECT_MAP(visits, struct visits)

/* Only what cannot be forged is counted, or a flood could fill the rows. */
INLINE __u64 earlier_visits(struct visit *v, const struct packet *p)
{
	__u16 second = p->now / SECOND ?: 1;
	__u64 earlier = v->earlier, since = ticks_since(second, v->second, 16, 1);
	__u64 halvings = (v->second % (1 << VISIT_HALF_LIFE_BITS) + since) >> VISIT_HALF_LIFE_BITS;

	if (v->second && !since)
		return earlier;
	if (v->second)
		earlier = (earlier + ONE_VISIT) >> MIN(halvings, 16);
	if ((p->flags & (IS_ESTABLISHED | IS_DRY)) == IS_ESTABLISHED)
		*v = (struct visit){ second, earlier };
	return earlier;
}

INLINE bool is_held_request(const struct packet *p)
{
#pragma nounroll
	for (__u64 i = 0; i < MAX_HOLDS; i++)
		if (holds()->each[i].flags & HOLD_REQUESTS && is_held(&holds()->each[i], p))
			return true;
	return false;
}

/* One that was there for only a moment of calm may be a bot that came before the hold did. */
INLINE bool stayed_in_calm(const struct generation *gen, const struct packet *p, __u64 hash)
{
	const __u64 far_beyond = BEYOND_USUAL_RATE + 2 * USUAL_RATES, moment_ms = 2500;
	struct memory_place at;
	struct memory *m;

	return p->history >= AT_USUAL_RATE && p->history < far_beyond &&
	       find_place(gen, hash, &at) &&
	       (m = recall(&at, hash, service_of(p), p->now / MILLISECOND)) &&
	       m->span_ms > moment_ms;
}

/* Each doubling of a source's visits adds to its score, and far less if it usually stays. */
GLOBAL int weigh_visits(const struct generation *gen, struct packet *p)
{
	__u64 hash, first, second, growth;

	if (!gen || !p || p->history == VOUCHED || !is_held_request(p))
		return 0;
	hash = memory_hash(gen, p);
	first = earlier_visits(&visits()->rows[0][hash % (1 << VISIT_BITS)], p);
	second = earlier_visits(&visits()->rows[1][hash >> (64 - VISIT_BITS)], p);
	growth = log_of(gen, MIN(first, second) + ONE_VISIT / 2) - log_of(gen, ONE_VISIT / 2);
	p->score += stayed_in_calm(gen, p, hash) ? growth : 6 * growth;
	return 0;
}
