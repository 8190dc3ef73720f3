/*
 * Tables: arrays of cache lines, each of a size fixed when it is made. They
 * hold everything whose size depends on the policy.
 */
#pragma once

#include "base.h"

enum table_layout {
	LINE_WORDS = 8,
	TABLE_SLOTS = 8192, /* room for three of the largest policies at once */
	NO_TABLE = 0,
	TICKET_TABLE = 1,
};

struct line {
	__u64 words[LINE_WORDS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, TABLE_SLOTS);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_ARRAY);
			__uint(max_entries, 1);
			__uint(map_flags, BPF_F_INNER_MAP | BPF_F_MMAPABLE);
			__uint(key_size, sizeof(__u32));
			__uint(value_size, sizeof(struct line));
		});
} tables SEC(".maps");

INLINE void *table_at(__u32 slot)
{
	return bpf_map_lookup_elem(&tables, &slot);
}

INLINE void *line_in(void *table, __u32 index)
{
	return bpf_map_lookup_elem(table, &index);
}

INLINE void *line_at(__u32 slot, __u32 index)
{
	void *table = table_at(slot);

	return table ? line_in(table, index) : NULL;
}

INLINE __u64 *word_in(void *table, __u64 index)
{
	struct line *line = line_in(table, index / LINE_WORDS);

	return line ? &line->words[index % LINE_WORDS] : NULL;
}

/* A word beyond the table reads as zero. */
INLINE __u64 read_word(void *table, __u64 index)
{
	__u64 *word = word_in(table, index);

	return word ? SHARED(*word) : 0;
}

/* A table in which a hash picks the line. The seed keeps senders from aiming at one. */
struct hashed_table {
	__u64 seed;
	__u32 slot;
	__u32 lines;
};

INLINE __u32 line_index(const struct hashed_table *t, __u64 hash)
{
	return (hash >> 32) * t->lines >> 32;
}

INLINE void *hashed_line(const struct hashed_table *t, __u64 hash)
{
	return line_at(t->slot, line_index(t, hash));
}
