/* Every verdict is counted here: a row for each rule, and a cell for each reason. */
#pragma once

#include "../common/cpu.h"
#include "../common/generation.h"

enum counter_layout {
	ROW_BEFORE_RULES,
	ROW_UNMATCHED,
	FIRST_RULE_ROW,
	ROWS = FIRST_RULE_ROW + 2 * MAX_RULES, /* a policy and its fallback */
	ROW_REASONS = 24,
};

_Static_assert(END_OF_HOST_REASONS <= ROW_REASONS &&
		       END_OF_RULE_REASONS <= FIRST_RULE_REASON + ROW_REASONS,
	       "the counters have no room for another reason");

struct count {
	__u64 packets;
	__u64 bytes;
};

struct row {
	struct count decided[ROW_REASONS];
	struct count observed[ROW_REASONS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, ROWS);
	__type(key, __u32);
	__type(value, struct row);
} counters SEC(".maps");

INLINE void count_verdict(const struct packet *p, __u32 row_index, __u64 reason, bool observed)
{
	struct row *row = bpf_map_lookup_elem(&counters, &row_index);
	struct count *cell;

	reason %= FIRST_RULE_REASON;
	OPAQUE(reason);
	if (UNLIKELY(!row || reason >= ROW_REASONS))
		return;
	cell = observed ? &row->observed[reason] : &row->decided[reason];
	cell->packets++;
	cell->bytes += p->length;
}

INLINE void count(struct cpu *cpu, const struct packet *p, const struct verdict *v, enum fate fate)
{
	count_verdict(p, v->row, v->reason, fate == FATE_OBSERVE);
	if ((p->flags & (HAS_RANK | RANK_WAS_MOOT)) == HAS_RANK) {
		struct outcomes *of_rank = &cpu->ranks[p->rank % RANK_PLACES];

		++*(fate == FATE_PASS ? &of_rank->admitted : &of_rank->refused);
	}
	if (fate == FATE_PASS)
		cpu->newcomers += (p->flags & IS_NEWCOMER) / IS_NEWCOMER;
	if (UNLIKELY(p->flags & MET_FULL_TABLE))
		cpu->shared_buckets++;
}
