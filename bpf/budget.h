/* Small fixed budgets for the traffic that keeps the host reachable. */
#pragma once

#include "packet.h"

enum budget {
	BUDGET_NEIGHBOUR,
	BUDGET_MULTICAST,
	BUDGET_DHCP,
	BUDGET_PATH_MTU,
	BUDGET_DENIED, /* added to one of the above, for denied sources */
	BUDGET_ADMIN = 2 * BUDGET_DENIED,
	BUDGETS,
};

/* Each is the time at which it will be full again. Full is a second's worth. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, BUDGETS);
	__type(key, __u32);
	__type(value, __u64);
} budgets SEC(".maps");

/* Whether one more packet would leave the budget at most depth nanoseconds from full. */
INLINE bool budget_has_room(__u32 budget, __u64 per_second, __u64 depth, __u64 now)
{
	__u64 *full_at = bpf_map_lookup_elem(&budgets, &budget);

	return full_at && SHARED(*full_at) + SECOND / per_second <= now + depth;
}

/* CPUs that saw room at once may overdraw by a packet each, which is then paid back. */
INLINE void charge_budget(__u32 budget, __u64 per_second, const struct packet *p)
{
	__u64 *full_at = bpf_map_lookup_elem(&budgets, &budget), seen;

	if (!full_at || p->flags & IS_DRY)
		return;
	seen = SHARED(*full_at);
	if (seen < p->now)
		__sync_val_compare_and_swap(full_at, seen, p->now);
	__sync_fetch_and_add(full_at, SECOND / per_second);
}
