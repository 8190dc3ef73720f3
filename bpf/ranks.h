/*
 * Ranks: who goes first in a shared bucket. A packet gets a rank, which with its
 * priority makes a tier, and a depth that orders the packets of one tier.
 */
#pragma once

#include "budget.h"
#include "excess.h"
#include "haste.h"
#include "heat.h"
#include "memory.h"
#include "signatures.h"

#define ADMIN_PER_SECOND 1000
#define LONG_STANDING 31 /* seconds */
#define RETRY_DEPTH 64	 /* a flood can send everything twice, but cannot finish a handshake */

INLINE void set_rank(struct packet *p, enum tier rank, __u32 depth)
{
	p->rank = rank;
	p->depth = depth;
}

/* A young source that floods may be a bot that has only just warmed up. */
INLINE void rank_as_known(struct memory *m, struct packet *p)
{
	__u32 emptiness = spend_usual_rate(m, p),
	      youth = LONG_STANDING - MIN(m->standing, LONG_STANDING);

	if (emptiness >= 128 && youth)
		set_rank(p, RANK_RETURNING, emptiness * 3 / 4);
	else
		set_rank(p, RANK_KNOWN, emptiness * 3 / 4 + youth * 3);
}

/*
 * TCP that is no SYN and belongs to no known connection. From a light source, it may
 * belong to a connection whose start was missed.
 */
INLINE bool is_stray(const struct packet *p)
{
	return (p->flags & (IS_TCP | IS_SYN | IS_ESTABLISHED)) == IS_TCP;
}

/*
 * Under overload a token goes to whichever packet comes next, and a client that
 * sends at a steady pace could miss every time. A random depth gives all the same chance.
 */
INLINE void rank_as_stranger(struct packet *p, __u64 hash)
{
	set_rank(p, RANK_STRANGER, (hash ^ p->now) * GOLDEN_RATIO >> 58);
}

/* A source that sends more than its share goes behind every other stranger. */
INLINE void rank_as_excess(struct packet *p)
{
	set_rank(p, is_stray(p) ? RANK_SUSPECT : RANK_STRANGER, DEEPEST);
}

/* A known source has had its usual rate, so it does not count as light as a new client. */
INLINE void rank_as_returning(struct packet *p, __u32 heat)
{
	if (p->flags & IS_KNOWN)
		heat = MAX(heat, LIGHTEST);
	set_rank(p, RANK_RETURNING, depth_of_heat(heat) + (p->flags & IS_PROVEN ? 0 : RETRY_DEPTH));
}

/* For a source that is real, and its memory if that was read. */
INLINE void rank_by_heat(struct cpu *cpu, const struct generation *gen, struct packet *p,
			 __u64 hash, const struct memory *m, __u32 packets)
{
	__u32 most = is_stray(p) ? LIGHT : gen->heat_limit,
	      heat = warm(gen, p, hash, most, packets);

	if (heat < most) {
		rank_as_returning(p, heat);
		heat = warmer(heat, packets);
	} else {
		rank_as_excess(p);
	}
	if (packets > 1 || p->flags & (IS_DRY | IS_ADMIN))
		return;
	if (heat >= most)
		note_excess(gen, p, m, (__u64)(heat - most) << HEAT_TIME_SHIFT);
	else if (heat >= WARM && is_sidelining(cpu, p))
		p->flags |= MAY_BE_SIDELINED;
}

/* Notes a stranger's try, and returns whether it made an earlier one. */
INLINE bool is_retry(struct cpu *cpu, const struct packet *p, __u64 hash)
{
	enum sighting sighting;

	if (is_passed_over(cpu, p, hash))
		return false;
	sighting = sight(hash, p->now, !(p->flags & IS_DRY));
	cpu->haste.strangers += sighting == NOT_SEEN;
	return sighting == SEEN_BEFORE;
}

/* Returns the flags of the source's memory, and sets m if it had to be read. */
INLINE __u32 recall_flags(const struct generation *gen, const struct packet *p, __u64 hash,
			  struct memory **m)
{
	struct memory_place at;

	if (UNLIKELY(!find_place(gen, hash, &at)) || !at.way_bit)
		return 0;
	/*
	 * A sender that is still warm is not due to be forgotten. The heat is read
	 * first, so that its cache miss overlaps the others.
	 */
	if (heat_in(heat_word(gen, p, hash), p) >= WARM && has_only_retried(&at))
		return RETRIED;
	return (*m = recall(&at, hash, p->now / MILLISECOND)) ? (*m)->flags : 0;
}

INLINE void rank_by_source(struct cpu *cpu, const struct generation *gen, struct packet *p,
			   __u32 packets)
{
	__u64 hash = memory_hash(gen, p);
	struct memory *m = NULL;
	__u32 flags;

	if (p->flags & IS_ESTABLISHED)
		return set_rank(p, RANK_ESTABLISHED, depth_of_heat(warm(gen, p, hash, HOTTEST, 1)));
	flags = recall_flags(gen, p, hash, &m);
	if (m && flags & KNOWN && is_within_usual_rate(m, p))
		return rank_as_known(m, p);
	if (flags & KNOWN)
		p->flags |= IS_KNOWN;
	if (flags & PROVEN)
		p->flags |= IS_PROVEN;
	if (!(flags & (KNOWN | RETRIED | PROVEN))) {
		if (!is_retry(cpu, p, hash))
			return rank_as_stranger(p, hash);
		p->flags |= HAS_RETRIED;
	}
	rank_by_heat(cpu, gen, p, hash, m, packets);
	/* Heavier senders cause no haste, since light clients can be told from them. */
	if (p->flags & HAS_RETRIED && p->depth < RETRY_DEPTH + depth_of_heat(LIGHT))
		cpu->haste.strangers++;
}

/* Suspects keep their order, so a real client that looks like the flood still gains by a retry. */
INLINE void rank_as_suspect(struct packet *p)
{
	if (p->rank == RANK_RETURNING)
		set_rank(p, RANK_SUSPECT, p->depth / 2);
	else
		set_rank(p, RANK_SUSPECT, p->depth | 128);
}

/* The admin budget works like a shared bucket: a better rank may use more of it. */
INLINE void raise_admin_tier(struct packet *p)
{
	__u64 depth = SECOND / 8 * (p->rank + 8 - RANK_ESTABLISHED);

	if (p->depth == DEEPEST)
		depth -= SECOND / 16;
	if (!budget_has_room(&budgets()->admin, ADMIN_PER_SECOND, depth, p->now))
		return;
	if (p->rank == RANK_ESTABLISHED)
		p->tier = TIER_ADMIN_ESTABLISHED;
	else
		p->tier = p->rank >= RANK_RETURNING ? TIER_ADMIN_RETURNING : TIER_ADMIN_STRANGER;
}

INLINE void set_tier(struct packet *p)
{
	p->tier = p->priority * RANKS + p->rank;
	p->flags |= HAS_RANK;
}

/* The packet stands for so many of its source's in the heat. With 0, it is noted as excess. */
GLOBAL int find_tier(struct xdp_md *ctx, struct cpu *cpu, const struct generation *gen,
		     struct packet *p, __u32 packets)
{
	if (!cpu || !gen || !p)
		return 0;
	if (packets)
		rank_by_source(cpu, gen, p, packets);
	else
		rank_as_excess(p);
	if ((p->rank == RANK_STRANGER && is_stray(p)) ||
	    (UNLIKELY(signatures_hold(p->now)) && p->rank < RANK_KNOWN &&
	     matches_signature(ctx, p)))
		rank_as_suspect(p);
	set_tier(p);
	if (UNLIKELY(p->flags & IS_ADMIN))
		raise_admin_tier(p);
	return 0;
}

/* A note may match by chance, so admin ports and open connections are never looked up. */
INLINE void assign_tier(struct xdp_md *ctx, struct cpu *cpu, const struct generation *gen,
			struct packet *p)
{
	__u32 packets = 1;

	if (LIKELY(!(p->flags & (IS_ADMIN | IS_ESTABLISHED))) && LIKELY(is_in_excess(gen, p))) {
		packets = LIKELY(draw(cpu, cpu->haste.stride)) ? 0 : cpu->haste.stride;
		if (LIKELY(!packets && !signatures_hold(p->now))) {
			rank_as_excess(p);
			return set_tier(p);
		}
	}
	find_tier(ctx, cpu, gen, p, packets);
}

/* See haste.h. */
GLOBAL int sideline(const struct generation *gen, const struct packet *p)
{
	if (gen && p)
		note_excess(gen, p, p->flags & IS_KNOWN ? memory_of(gen, p) : NULL, LONGEST_EXCESS);
	return 0;
}

/* For a packet that has used a shared bucket. */
INLINE void note_admission(const struct generation *gen, struct packet *p)
{
	if (p->flags & (IS_DRY | IS_OWED))
		return;
	if (p->tier >= TIER_ADMIN_STRANGER)
		charge_budget(&budgets()->admin, ADMIN_PER_SECOND, p);
	remember(gen, p, !(p->flags & MET_OVERLOAD));
}
