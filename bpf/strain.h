/*
 * Usual rates are meant to fit a shared bucket. Here are the two defences for when
 * sources try to earn more than does.
 *
 * A mild flood lives off the burst for seconds before anything is refused. So no source
 * becomes known, and no usual rate grows, while the bucket is under strain: in debt, and
 * not for a moment only.
 *
 * Bots that warm up at nearly the whole rate can still fill it as known sources. Light
 * returning sources then go ahead of those, with a reserve of a sixteenth of the rate.
 */
#pragma once

#include "ranks.h"
#include "shared_bucket.h"

#define STRAIN_PARTS 16 /* of what the lowest tier may owe: about 2% of the burst */
#define STRAIN_AFTER (SECOND / 2)
#define RESERVE_PARTS 16

/* The lines of a hashed table have no room for this, so their buckets share a small table. */
INLINE struct strain *strain_of(const struct limit *limit, const struct bucket *b)
{
	if (limit->flags & IS_SINGLE)
		return (void *)&b->line->words[STRAIN_WORD];
	return &budgets()->strains[b->hash >> (64 - HASHED_BUDGET_BITS)];
}

INLINE void note_strain(const struct limit *limit, const struct bucket *b, struct packet *p)
{
	__u64 *rested_at = &strain_of(limit, b)->rested_at;

	if (b->debt > limit->floor / STRAIN_PARTS) {
		if (p->now > SHARED(*rested_at) + STRAIN_AFTER)
			p->flags |= MET_STRAIN;
	} else if (p->now > SHARED(*rested_at) + STRAIN_AFTER / 8 && !(p->flags & IS_DRY)) {
		SHARED(*rested_at) = p->now;
	}
}

/* Whether the packet is of a light returning source, which better ranks have shut out. */
INLINE bool may_use_reserve(const struct limit *limit, const struct bucket *b,
			    const struct packet *p)
{
	return UNLIKELY(p->rank == RANK_RETURNING) &&
	       p->depth < RETRY_DEPTH + depth_of_heat(LIGHTEST) && p->tier < TIER_ADMIN_STRANGER &&
	       b->debt > mark_of(limit, p->tier);
}

/* The reserve is a second bucket on the limit's clock, in which each packet costs more. */
INLINE bool reserve_has_room(const struct limit *limit, const struct bucket *b, __u64 cost,
			     bool charge)
{
	__u64 *full_at = &strain_of(limit, b)->reserve, debt = SHARED(*full_at) - b->clock;

	cost *= RESERVE_PARTS;
	/* More than the largest packet could leave is a time past, or another limit's. */
	if (debt > limit->ceiling + cost + RESERVE_PARTS * limit->least)
		debt = 0;
	if (!fits(debt, cost, limit->burst / 2))
		return false;
	if (charge)
		SHARED(*full_at) = b->clock + debt + cost;
	return true;
}
