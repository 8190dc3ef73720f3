/*
 * Who goes first in a shared bucket. There is one rule: a bucket that runs short drops first what
 * has grown most since calm. A packet's score adds up the growth of its kinds, and the higher that
 * is, the less of the bucket's burst it may use. Its rank only names its history, for people.
 */
#pragma once

#include "../common/budget.h"
#include "domains.h"
#include "vouches.h"

#define ADMIN_PER_SECOND 1000

/* In logarithms, like growth. The generated worlds of test/worlds chose the figures. */
enum score {
	HEAD_START = 3 * DOUBLING, /* keeps regular clients ahead until a flood has been counted */
	LASTING_HEAD_START = DOUBLING,
	MOST_FOR_REGULARS = 4, /* times the growth of their history */
	BARELY_GROWN = DOUBLING / 2,
	LUCK = DOUBLING,
	PLAINLY_GROWN = 12 * DOUBLING,
};

INLINE bool is_regular(const struct packet *p)
{
	return p->flags & IS_ESTABLISHED || p->history == VOUCHED ||
	       (p->history >= AT_USUAL_RATE && p->history < BEYOND_USUAL_RATE);
}

/*
 * History counts twice, since it is the hardest to copy. Regular clients of a kind that has not
 * grown are no part of a flood, however much it looks like them. Nor are first tries, once an
 * overload has shown that they have not grown. Luck goes by source, so that among
 * equals some sessions stay whole.
 */
INLINE __u64 score_of(const struct generation *gen, const struct service *s, const struct packet *p,
		      __u64 hash)
{
	__u64 history = s->growth[history_kind(p)], growth = 2 * history, key = kind_key();

#define ADD(kind) growth += s->growth[kind]
	EACH_TRAIT(ADD, gen, p, key);
#undef ADD
	if (is_regular(p))
		return MIN(growth / 2, MOST_FOR_REGULARS * history + DOUBLING);
	if (UNLIKELY(history < BARELY_GROWN) && p->history < AGAIN && s->has_lost_calm)
		growth = MIN(growth, MOST_FOR_REGULARS * history + 2 * DOUBLING);
	return growth + (s->was_short ? LASTING_HEAD_START : HEAD_START) + (hash >> 32) % LUCK;
}

INLINE enum rank rank_of(const struct packet *p)
{
	if (is_regular(p))
		return p->flags & IS_ESTABLISHED ? RANK_ESTABLISHED : RANK_KNOWN;
	if (p->flags & HAS_GROWN)
		return RANK_SUSPECT;
	return p->history < AGAIN ? RANK_STRANGER : RANK_RETURNING;
}

/* The admin budget works like a shared bucket: a better rank may use more of it. */
INLINE bool is_within_admin_budget(const struct packet *p)
{
	__u64 depth = SECOND / 8 * (p->rank + 8 - RANK_ESTABLISHED);

	return budget_has_room(&budgets()->admin, ADMIN_PER_SECOND, depth, p->now);
}

INLINE struct memory *rank_packet(struct xdp_md *ctx, const struct cpu *cpu,
				  const struct generation *gen, struct packet *p)
{
	__u64 hash = memory_hash(gen, p), service = service_of(p);
	const struct service *s;
	struct memory *m;

	p->now_ms = milliseconds(cpu, p->now);
	m = find_sender(gen, p, hash, service);
	s = service_at(service);
	if (UNLIKELY(is_due_to_be_counted(s, p, hash)))
		p->flags |= IS_COUNTED;
	p->score = score_of(gen, s, p, hash);
	if (p->port == DNS_PORT && UNLIKELY(may_be_query(ctx, p)))
		p->score = score_query(ctx, gen, p, is_regular(p));
	if (is_vouched(p)) {
		p->history = VOUCHED;
		p->score = 0;
	}
	p->flags |= HAS_RANK;
	if (p->score >= PLAINLY_GROWN && s->is_unusual)
		p->flags |= HAS_GROWN;
	p->rank = rank_of(p);
	if (UNLIKELY(p->flags & IS_ADMIN) && is_within_admin_budget(p))
		p->priority = PRIORITY_ADMIN;
	return m;
}

/* For a packet that has used a shared bucket. */
INLINE void note_admission(const struct generation *gen, struct packet *p, struct memory *m)
{
	if (p->flags & (IS_DRY | IS_OWED))
		return;
	if (p->priority == PRIORITY_ADMIN)
		charge_budget(&budgets()->admin, ADMIN_PER_SECOND, p);
	if (p->flags & MET_OVERLOAD)
		return;
	p->flags |= FOUND_CALM;
	learn_sender(gen, p, m);
}
