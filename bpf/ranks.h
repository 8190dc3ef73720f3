/*
 * Ranks: who goes first in a shared bucket. A forged source is seen once,
 * while a real one keeps coming back, so sources are remembered as they are
 * admitted.
 */
#pragma once

#include "budget.h"
#include "generation.h"
#include "socket.h"

#define ADMIN_PER_SECOND 1000

/* A memory is a word: a 28-bit tag, a standing, and a time in milliseconds. */
enum rank_layout {
	MEMORY_TAG_SHIFT = 36,
	CALM_MEMORY_MS = 15 * 60 * 1000,
	OVERLOAD_MEMORY_MS = 60 * 1000,
	SUMMARIES_PER_LINE = 32,
};

/* Half a standing is its worth, when one memory must make room for another. */
enum standing {
	FORGOTTEN,
	SEEN_IN_CALM = 2,
	SEEN_IN_ONE_SECOND, /* of an overload */
	SEEN_IN_TWO_SECONDS,
	RETURNING = 6,
	RETURNING_IN_CALM,
	KNOWN,
};

struct memory {
	__u64 *word;
	__u64 tag;
	__u32 standing;
	__u32 age; /* in milliseconds */
};

INLINE __s32 lifetime(enum standing standing)
{
	return standing == KNOWN || standing == SEEN_IN_CALM ? CALM_MEMORY_MS : OVERLOAD_MEMORY_MS;
}

INLINE void decode_memory(struct memory *m, __u64 *word, __u32 now_ms)
{
	__u64 seen = SHARED(*word);
	__s32 age = now_ms - seen; /* a little negative if another CPU's clock is ahead */

	m->word = word;
	m->standing = seen >> 32 & 0xf;
	m->age = age < 0 ? 0 : age;
	if (age < -OVERLOAD_MEMORY_MS || age > lifetime(m->standing))
		m->standing = FORGOTTEN;
}

/* A plain store: of two CPUs that write at once, either is right. */
INLINE void store_memory(const struct memory *m, __u64 standing, __u32 now_ms)
{
	SHARED(*m->word) = m->tag << MEMORY_TAG_SHIFT | standing << 32 | now_ms;
}

INLINE __u64 memory_hash(const struct hashed_table *ranks, const struct packet *p)
{
	return mix(source_of(p) ^ ranks->seed);
}

INLINE __u64 memory_tag(__u64 hash)
{
	return (__u32)hash >> 4;
}

/*
 * After the lines of memories comes a summary of each: two of 16 bits for every
 * source in it that outranks a stranger. The summaries are small enough to stay
 * in the cache, so a forged source is told for a stranger without a miss.
 */
INLINE __u16 *summary_of(const struct hashed_table *ranks, __u64 hash)
{
	__u32 index = line_index(ranks, hash);
	__u16 *summaries = line_at(ranks->slot, ranks->lines + index / SUMMARIES_PER_LINE);

	return summaries ? &summaries[index % SUMMARIES_PER_LINE] : NULL;
}

INLINE __u16 summary_bits(__u64 tag)
{
	return 1 << (tag >> 24 & 15) | 1 << (tag >> 20 & 15);
}

/* Returns the source's line, and fills m; with no word if it is not remembered. */
INLINE struct line *recall(const struct hashed_table *ranks, const struct packet *p,
			   struct memory *m)
{
	__u64 hash = memory_hash(ranks, p);
	struct line *line = hashed_line(ranks, hash);

	*m = (struct memory){ .tag = memory_tag(hash) };
	for (int i = 0; line && i < LINE_WORDS; i++) {
		if (SHARED(line->words[i]) >> MEMORY_TAG_SHIFT == m->tag) {
			decode_memory(m, &line->words[i], p->now / MILLISECOND);
			break;
		}
	}
	return line;
}

/* The oldest memory of the lowest standing. Known sources are never pushed out. */
INLINE __u64 *make_room(struct line *line, __u32 now_ms)
{
	__u64 least = KNOWN / 2ULL << 32, *found = NULL;

#pragma nounroll
	for (int i = 0; i < LINE_WORDS; i++) {
		struct memory m;
		__u64 worth;

		decode_memory(&m, &line->words[i], now_ms);
		if (m.standing == FORGOTTEN)
			return m.word;
		worth = m.standing / 2ULL << 32 | (__u32)~m.age;
		if (worth < least) {
			least = worth;
			found = m.word;
		}
	}
	return found;
}

/* The two functions below give the standing to store, or FORGOTTEN to leave it be. */

INLINE enum standing after_calm(const struct memory *m)
{
	if (m->standing == SEEN_IN_CALM || m->standing == RETURNING_IN_CALM)
		return m->age >= 1000 ? KNOWN : FORGOTTEN;
	return m->standing == RETURNING ? RETURNING_IN_CALM : SEEN_IN_CALM;
}

INLINE enum standing after_overload(const struct memory *m, __u64 now)
{
	bool new_second = m->age > now / MILLISECOND % 1000;

	switch (m->standing) {
	case SEEN_IN_ONE_SECOND:
		return new_second ? SEEN_IN_TWO_SECONDS : FORGOTTEN;
	case SEEN_IN_TWO_SECONDS:
	case RETURNING:
	case RETURNING_IN_CALM:
		return new_second ? RETURNING : FORGOTTEN;
	default:
		return SEEN_IN_ONE_SECOND;
	}
}

/* Bits that a race loses come back with the line's next admission. */
GLOBAL int summarise(const struct line *line, __u32 now_ms)
{
	__u16 summary = 0;

	for (int i = 0; line && i < LINE_WORDS; i++) {
		struct memory m;

		decode_memory(&m, (__u64 *)&line->words[i], now_ms);
		if (m.standing >= RETURNING)
			summary |= summary_bits(SHARED(*m.word) >> MEMORY_TAG_SHIFT);
	}
	return summary;
}

/* Notes that a packet was admitted. */
GLOBAL int remember(const struct hashed_table *ranks, const struct packet *p)
{
	enum standing standing;
	struct line *line;
	__u16 *summary, fresh;
	struct memory m;
	__u32 now_ms;

	if (!ranks || !p || !(line = recall(ranks, p, &m)))
		return 0;
	now_ms = p->now / MILLISECOND;
	if (m.standing == KNOWN)
		standing = m.age >= 1000 ? KNOWN : FORGOTTEN;
	else
		standing = p->flags & MET_OVERLOAD ? after_overload(&m, p->now) : after_calm(&m);
	if (standing == FORGOTTEN)
		return 0;
	if (m.word || (m.word = make_room(line, now_ms)))
		store_memory(&m, standing, now_ms);

	summary = summary_of(ranks, memory_hash(ranks, p));
	if (!summary || (standing < RETURNING && !SHARED(*summary)))
		return 0;
	fresh = summarise(line, now_ms);
	if (SHARED(*summary) != fresh)
		SHARED(*summary) = fresh;
	return 0;
}

/* Half of the admin budget is kept for established connections. */
INLINE bool admin_has_room(const struct packet *p, __u64 depth)
{
	return p->flags & IS_ADMIN &&
	       budget_has_room(BUDGET_ADMIN, ADMIN_PER_SECOND, depth, p->now);
}

/* A known source stays so while it sends, whether or not it is admitted. */
GLOBAL int remembered_rank(const struct hashed_table *ranks, const struct packet *p)
{
	struct memory m;

	if (!ranks || !p || !recall(ranks, p, &m) || !m.word)
		return RANK_STRANGER;
	if (m.standing != KNOWN)
		return m.standing >= RETURNING ? RANK_RETURNING : RANK_STRANGER;
	if (m.age >= 1000 && !(p->flags & IS_DRY))
		store_memory(&m, KNOWN, p->now / MILLISECOND);
	return RANK_KNOWN;
}

/* Sets the packet's tier from what is cheap to know. */
INLINE void assign_tier(const struct hashed_table *ranks, struct packet *p)
{
	__u64 hash = memory_hash(ranks, p);
	__u16 bits = summary_bits(memory_tag(hash)), *summary = summary_of(ranks, hash);
	enum tier rank = RANK_STRANGER;

	if (summary && (SHARED(*summary) & bits) == bits)
		rank = remembered_rank(ranks, p);
	p->tier = admin_has_room(p, SECOND / 2) ? TIER_ADMIN : p->priority * RANKS + rank;
	if (rank == RANK_STRANGER && p->tier != TIER_ADMIN)
		p->flags |= IS_STRANGER;
}

/* Raises the tier if the connection is established. Only worth asking after a refusal. */
INLINE bool promote(struct xdp_md *ctx, struct packet *p)
{
	__u8 before = p->tier;

	if (p->protocol != IPPROTO_TCP ||
	    (p->flags & (HAS_PORTS | IS_SYN | SOCKET_CHECKED)) != HAS_PORTS)
		return false;
	p->flags |= SOCKET_CHECKED;
	if (find_socket(ctx, p, p->source_port) != SOCKET_CONNECTED)
		return false;
	if (admin_has_room(p, SECOND))
		p->tier = TIER_ADMIN_ESTABLISHED;
	else if (before != TIER_ADMIN)
		p->tier = p->priority * RANKS + RANK_ESTABLISHED;
	return p->tier != before;
}

INLINE void note_admission(const struct hashed_table *ranks, const struct packet *p)
{
	if (p->tier >= TIER_ADMIN)
		charge_budget(BUDGET_ADMIN, ADMIN_PER_SECOND, p);
	if (p->tier >= TIER_ADMIN || p->tier % RANKS != RANK_KNOWN)
		remember(ranks, p);
}
