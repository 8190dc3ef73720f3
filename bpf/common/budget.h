/*
 * Budgets are small token buckets with a rate that the program fixes. Each is
 * one word, the time at which it will be full again, and holds a second's worth.
 */
#pragma once

#include "packet.h"

enum budget_layout {
	CONTROL_BUDGETS = 64,
	HASHED_BUDGET_BITS = 13,
};

struct budgets {
	__u64 cookies;
	__u64 apart[15]; /* a flood keeps the word above busy */
	__u64 admin;
	__u64 lone_fragments;
	__u64 control[CONTROL_BUDGETS];
	__u64 cookies_by_victim[1 << HASHED_BUDGET_BITS];
	__u64 lone_fragments_by_source[1 << HASHED_BUDGET_BITS];
};

DIRECT_MAP(budgets, struct budgets)

/* Whether one more packet would leave the budget at most depth nanoseconds from full. */
INLINE bool budget_has_room(const __u64 *full_at, __u64 per_second, __u64 depth, __u64 now)
{
	return SHARED(*full_at) + SECOND / per_second <= now + depth;
}

/* CPUs that saw room at once may overdraw by a packet each, which is then paid back. */
INLINE void charge_budget(__u64 *full_at, __u64 per_second, const struct packet *p)
{
	__u64 seen = SHARED(*full_at);

	if (p->flags & IS_DRY)
		return;
	if (seen < p->now)
		__sync_val_compare_and_swap(full_at, seen, p->now);
	__sync_fetch_and_add(full_at, SECOND / per_second);
}

INLINE bool spend_budget(__u64 *full_at, __u64 per_second, const struct packet *p)
{
	if (!budget_has_room(full_at, per_second, SECOND, p->now))
		return false;
	charge_budget(full_at, per_second, p);
	return true;
}
