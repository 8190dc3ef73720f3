/* Every verdict is counted here: a row for each rule, and a cell for each reason. */
#pragma once

#include "cpu.h"
#include "generation.h"

enum counter_layout {
	ROW_BEFORE_RULES,
	ROW_UNMATCHED,
	FIRST_RULE_ROW,
	ROWS = FIRST_RULE_ROW + 2 * MAX_RULES, /* a policy and its fallback */
	ROW_REASONS = 8,
};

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

INLINE void count(struct cpu *cpu, const struct packet *p, const struct verdict *v)
{
	__u32 key = v->row;
	struct row *row = bpf_map_lookup_elem(&counters, &key);
	struct count *cell;

	if (!row)
		return;
	cell = UNLIKELY(v->fate == FATE_OBSERVE) ? row->observed : row->decided;
	cell += v->reason % ROW_REASONS;
	cell->packets++;
	cell->bytes += p->length;

	if (p->flags & IS_NEWCOMER && v->fate == FATE_PASS)
		cpu->newcomers++;
	if (UNLIKELY(p->flags & MET_FULL_TABLE))
		cpu->shared_buckets++;
}
