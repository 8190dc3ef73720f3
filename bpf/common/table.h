/*
 * Tables hold everything whose size depends on the policy. A table is a run of
 * cache lines in one large space, and is known by the number of its first line.
 *
 * The space is made of chunks, which exist only where a table needs them. They
 * are all of one size, because only then does the verifier inline their lookup.
 */
#pragma once

#include "base.h"

enum table_layout {
	LINE_WORDS = 8,
	CHUNK_LINES = 8192,
	MAX_CHUNKS = 65536,
	NO_TABLE = 0,
	TICKET_TABLE = CHUNK_LINES, /* fixed, for the tc program has no generation */

	SET_LINES = 2,
	SET_WAYS = 7,
	BLOCK_SETS = 256,
	BLOCK_LINES = BLOCK_SETS * SET_LINES,
};

struct line {
	__u64 words[LINE_WORDS];
};

struct chunk {
	struct line lines[CHUNK_LINES];
};

/* The first chunk holds the limits that have a single bucket, a line each. */
DIRECT_MAP(first_chunk, struct chunk)

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, MAX_CHUNKS);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_ARRAY);
			__uint(max_entries, 1);
			__uint(map_flags, BPF_F_MMAPABLE);
			__uint(key_size, sizeof(__u32));
			__uint(value_size, sizeof(struct chunk));
		});
} chunks SEC(".maps");

/* Returns a run of lines that begins at a multiple of its length, a power of two. */
INLINE void *lines_at(__u32 number, __u32 length)
{
	__u32 key = number / CHUNK_LINES, only = 0;
	void *map = bpf_map_lookup_elem(&chunks, &key);
	struct chunk *chunk;

	if (UNLIKELY(!map) || UNLIKELY(!(chunk = bpf_map_lookup_elem(map, &only))))
		return NULL;
	return &chunk->lines[number & (CHUNK_LINES - length)];
}

INLINE void *line_at(__u32 table, __u32 index)
{
	return lines_at(table + index, 1);
}

INLINE __u64 *word_at(__u32 table, __u64 index)
{
	struct line *line = line_at(table, index / LINE_WORDS);

	return line ? &line->words[index % LINE_WORDS] : NULL;
}

INLINE __u64 read_word(__u32 table, __u64 index)
{
	__u64 *word = word_at(table, index);

	return word ? SHARED(*word) : 0;
}

/* A table in which a hash picks the place. The seed keeps senders from aiming at one. */
struct hashed_table {
	__u64 seed;
	__u32 first;
	__u32 places; /* lines, or sets */
};

INLINE __u32 place_of(const struct hashed_table *t, __u64 hash)
{
	return (hash >> 32) * t->places >> 32;
}

INLINE void *hashed_line(const struct hashed_table *t, __u64 hash)
{
	return line_at(t->first, place_of(t, hash));
}

INLINE void *hashed_set(const struct hashed_table *t, __u64 hash)
{
	return lines_at(t->first + place_of(t, hash) * SET_LINES, SET_LINES);
}

/*
 * A set of memories or connections is these tags, and an entry of 16 bytes for each. A tag
 * is part of its entry's hash, so a search for an absent key reads only the tags. A block
 * of sets keeps all its tags in its first page, so that a forged flood finds them cached.
 */
struct tags {
	__u16 of[SET_WAYS];
	__u16 notes; /* unused, but part of the pinned layout */
};

#define NO_WAY SET_WAYS

INLINE __u64 way_of(const struct tags *tags, __u16 tag)
{
#pragma unroll
	for (int way = 0; way < SET_WAYS; way++)
		if (SHARED(tags->of[way]) == tag)
			return way;
	return NO_WAY;
}

#define TAG_LANES 0x0001000100010001ULL

/*
 * Tests four tags at once: subtracting one from a zero lane sets its top bit. The
 * borrow may set some above that too.
 */
INLINE __u64 matching_lanes(const struct tags *tags, int half, __u16 tag)
{
	__u64 differences = ((const __u64 *)tags)[half] ^ tag * TAG_LANES;

	return (differences - TAG_LANES) & ~differences & TAG_LANES << 15;
}

INLINE bool has_tag(const struct tags *tags, __u16 tag)
{
	return matching_lanes(tags, 0, tag) | matching_lanes(tags, 1, tag);
}
