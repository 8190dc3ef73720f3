/* Finds out a packet's history and pace from what is remembered of its source, and updates that. */
#pragma once

#include "../common/cpu.h"
#include "neighbours.h"
#include "retries.h"

enum history {
	FIRST_TRY,
	FIRST_TRY_NEARBY, /* from a neighbourhood that was heard in calm */
	AGAIN,
	AGAIN_NEARBY,
	HAS_ANSWERED,
	HAS_PROVED,
	VOUCHED, /* a kind apart, so that its growth counts against no other */

	/* Known sources go by their usual rates, and then by how far they are beyond those. */
	AT_USUAL_RATE = 8,
	USUAL_RATES = 6, /* each four times the one before */
	BEYOND_USUAL_RATE = AT_USUAL_RATE + USUAL_RATES,
	STEPS_BEYOND = 3, /* from a fifth more, each twice the one before */
	HISTORIES = BEYOND_USUAL_RATE + STEPS_BEYOND * USUAL_RATES,
};

/* Names one of a source's flows, and is never 0. */
INLINE __u8 flow_mark(const struct packet *p)
{
	return p->source_port % 255 + 1;
}

INLINE __u64 try_hash(__u64 source_hash, __u64 service)
{
	return source_hash ^ service << 48;
}

/* Both rates count this packet too, so that a slow source's single packets are no excess. */
GLOBAL int known_history(const struct generation *gen, const struct memory *m,
			 const struct packet *p)
{
	__u64 packet, usual, rate, steps;
	__s64 beyond;

	if (!gen || !m || !p)
		return AT_USUAL_RATE;
	packet = weight_of(p) * ONE_PACKET;
	usual = usual_recent(m, p->pause_ms);
	rate = (__u64)log_of(gen, usual * 4 / ONE_PACKET + 1) / (2 * DOUBLING);
	beyond = log_of(gen, p->recent + packet) - log_of(gen, usual + packet) - DOUBLING / 4;
	steps = beyond > 0 ? MIN((__u64)beyond / DOUBLING + 1, STEPS_BEYOND) : 0;
	return AT_USUAL_RATE + steps * USUAL_RATES + MIN(rate, USUAL_RATES - 1);
}

INLINE enum history history_of(const struct generation *gen, const struct memory *m,
			       const struct packet *p)
{
	if (UNLIKELY(m->flags & KNOWN))
		return known_history(gen, m, p);
	if (UNLIKELY(m->flags & (PROVEN | ANSWERED)))
		return m->flags & PROVEN ? HAS_PROVED : HAS_ANSWERED;
	return m->flags & (NEIGHBOUR | SEEN_IN_CALM) ? AGAIN_NEARBY : AGAIN;
}

INLINE void follow_sender(const struct generation *gen, struct memory *m, struct packet *p)
{
	__u32 pause_ms = idle_ms(m, p->now_ms);

	p->pause_ms = pause_ms;
	p->recent = faded(m->recent, pause_ms);
	p->history = history_of(gen, m, p);
	if (UNLIKELY(m->cookie) && p->flags & IS_SYN && m->cookie == flow_mark(p))
		p->flags |= LOST_COOKIE;
	if (UNLIKELY(m->flags & PROVEN))
		p->flags |= IS_PROVEN;
	if (UNLIKELY(p->flags & IS_DRY))
		return;
	if (UNLIKELY(p->flags & IS_ESTABLISHED) && !(m->flags & PROVEN))
		m->flags |= PROVEN;
	if (p->recent >= FASTEST && !pause_ms)
		return;
	if (UNLIKELY(pause_ms >= KNOWN_AFTER_MS))
		m->weight = weight_after(m, pause_ms);
	m->recent = p->recent + weight_of(p) * ONE_PACKET;
	if (pause_ms) /* not added, or two CPUs that end one pause would put it in the future */
		m->seen_ms = p->now_ms;
}

/* Gives a source its memory, from its first try or from what another memory holds. */
GLOBAL int meet_again(const struct generation *gen, struct packet *p, struct memory *met)
{
	struct memory_place at;
	struct memory *m;
	__u64 hash;

	if (!gen || !p || !met || !find_place(gen, hash = memory_hash(gen, p), &at))
		return 0;
	met->check = hash & MEMORY_CHECK_MASK;
	met->recent = weight_of(p) * ONE_PACKET;
	follow_sender(gen, met, p);
	if (!(p->flags & IS_DRY) && (m = make_memory(&at, hash, p, KNOWN_WORTH)))
		*m = *met;
	return 0;
}

/*
 * For a source that has no memory at this service. It may have one for any service, as those
 * are that an upgrade takes over, or have made a first try.
 */
GLOBAL int meet_stranger(const struct generation *gen, struct packet *p, struct tags *tags,
			 struct memory_set *set, __u64 hash)
{
	struct memory_place at = { tags, set };
	struct memory met = {}, *m;
	__u64 service;
	bool nearby;

	if (!gen || !p || !tags || !set)
		return 0;
	if (UNLIKELY(m = recall(&at, hash, ANY_SERVICE, p->now_ms))) {
		met = *m;
		met.flags &= SEEN_IN_CALM | KNOWN | PROVEN;
		met.cookie = 0;
		return meet_again(gen, p, &met);
	}
	nearby = is_neighbour(gen, p, service = service_of(p));
	p->history = nearby ? FIRST_TRY_NEARBY : FIRST_TRY;
	p->pause_ms = sight(try_hash(hash, service), p->now, LATEST_RETRY_MS, !(p->flags & IS_DRY));
	if (LIKELY(p->pause_ms == NEVER_SEEN))
		return 0;
	met.flags = nearby ? NEIGHBOUR : 0;
	met.seen_ms = p->now_ms - p->pause_ms;
	return meet_again(gen, p, &met);
}

/* Returns the memory that the source already had, if any. */
INLINE struct memory *find_sender(const struct generation *gen, struct packet *p, __u64 hash,
				  __u64 service)
{
	struct memory_place at;
	struct memory *m;

	if (UNLIKELY(!find_place(gen, hash, &at)))
		return NULL;
	/* With the way unknown to it, the verifier checks what follows once, not once for each. */
	if (LIKELY(m = recall_way(&at, way_of(at.tags, memory_tag(hash, service)) ^ gen->zero, hash,
				  p->now_ms)))
		follow_sender(gen, m, p);
	else
		meet_stranger(gen, p, at.tags, at.set, hash);
	return m;
}

/*
 * For a packet that was let in in calm. Only a source that has come twice can push out another
 * that has. So forged sources push out no real ones, and a full table never shuts out later
 * clients.
 */
GLOBAL int learn_stranger(const struct generation *gen, const struct packet *p)
{
	struct memory_place at;
	struct memory *m;
	__u64 hash;

	if (!gen || !p || !find_place(gen, hash = memory_hash(gen, p), &at))
		return 0;
	if ((m = recall(&at, hash, service_of(p), p->now_ms)) ||
	    (m = make_memory(&at, hash, p, p->history < AGAIN ? SEEN_WORTH : -1U)))
		learn_usual_rate(m, p);
	return 0;
}

INLINE void learn_sender(const struct generation *gen, const struct packet *p, struct memory *m)
{
	if (LIKELY(m))
		learn_usual_rate(m, p);
	else
		learn_stranger(gen, p);
	if (p->pause_ms >= KNOWN_AFTER_MS || p->flags & IS_COUNTED)
		note_neighbourhood(gen, p);
}
