/*
 * Under a flood, a CPU gives a hundred packets in a row the same time. What the first
 * finds out about a limit holds for the rest of that moment: where its clock stands, and
 * that a shared bucket has no room, since only time can make any.
 */
#pragma once

#include "bucket.h"

INLINE struct moment *moment_of(struct cpu *cpu, const struct limit *limit)
{
	return &cpu->moments[limit->index % MOMENTS];
}

INLINE __u64 moment_key(const struct limit *limit, const struct packet *p)
{
	return p->now ^ limit->stamp;
}

/* On Linux 6.1 a real packet can interrupt a trial, unless that is a replay's. */
INLINE bool may_note_moment(const struct packet *p)
{
	return !(p->flags & IS_DRY) && (p->flags & (IS_TRIAL | IS_REPLAYED)) != IS_TRIAL;
}

INLINE __u64 clock_of_moment(struct cpu *cpu, const struct limit *limit, const struct packet *p)
{
	struct moment *m = moment_of(cpu, limit);
	__u64 clock;

	if (LIKELY(m->key == moment_key(limit, p)))
		return m->clock;
	clock = running_clock(limit, p->now);
	if (may_note_moment(p)) {
		m->key = moment_key(limit, p);
		m->clock = clock;
		m->cost = -1ULL; /* nothing was refused yet */
	}
	return clock;
}

/* A packet with less precedence never has a greater allowance. */
INLINE __u32 precedence_of(const struct packet *p)
{
	return p->tier * (DEEPEST + 1) + DEEPEST - p->depth;
}

INLINE void note_in_moment(struct moment *m, const struct limit *limit, const struct packet *p)
{
	if (!may_note_moment(p))
		return;
	m->bucket = bucket_key(limit, p);
	m->ipv6 = p->flags & IS_IPV6;
	m->cost = cost_of(limit, p);
	m->precedence = precedence_of(p);
}

/* Whether the packet's bucket has just refused one that cost no more. */
INLINE bool follows_refusal(const struct moment *m, const struct limit *limit,
			    const struct packet *p)
{
	struct address key;

	if (UNLIKELY(m->key != moment_key(limit, p)) || UNLIKELY(cost_of(limit, p) < m->cost))
		return false;
	if (limit->flags & IS_SINGLE)
		return true;
	key = bucket_key(limit, p);
	return !((key.hi ^ m->bucket.hi) | (key.lo ^ m->bucket.lo) |
		 ((p->flags & IS_IPV6) ^ m->ipv6));
}

/* A returning source may have the reserve, whatever was refused before it. */
INLINE bool stands_behind_refusal(const struct moment *m, const struct packet *p)
{
	return p->rank < RANK_RETURNING && precedence_of(p) <= m->precedence;
}
