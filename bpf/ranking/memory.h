/*
 * What the host remembers of a source at one service: how fast it sends now, and how fast it
 * usually does. Usual rates are learnt only in calm, so together they fit the capacity.
 */
#pragma once

#include "retries.h"

enum memory_layout {
	KNOWN_AFTER_MS = 1000,
	CALM_MEMORY_MS = 15 * 60 * 1000,
	OVERLOAD_MEMORY_MS = 60 * 1000,
	LONGEST_PAUSE_MS = 16 * 1000, /* the most that one packet adds to the span */
	LONGEST_SPAN_MS = 48 * 1000,
	MEMORY_TAG_SHIFT = 16,
	MEMORY_CHECK_MASK = 0xfff0,
	HALF_LIFE_BITS = 9, /* of recent, in milliseconds */
	ONE_PACKET = 16,    /* in recent counts */
	/* Counting stops here, or the CPUs would fight over the memory of a single flooder. */
	FASTEST = ONE_PACKET << 18,
	ANY_SERVICE = 0,
};

enum memory_flag {
	SEEN_IN_CALM = 1 << 0,
	KNOWN = 1 << 1,	   /* seen in calm, a second apart */
	ANSWERED = 1 << 2, /* a challenge: see cookies.h */
	PROVEN = 1 << 3,   /* by a handshake or a cookie */
	NEIGHBOUR = 1 << 4,
};

/* Of two CPUs that write at once, either is near enough, so nothing here is atomic. */
struct memory {
	__u16 check; /* more of the hash */
	__u8 flags;
	__u8 cookie; /* which of its flows was sent one that has not come back */
	__u32 seen_ms;
	__u32 recent; /* its packets, fading so that they add up to about a second's worth */
	__u16 weight; /* of its packets within the span */
	__u16 span_ms;
};

struct memory_set {
	struct memory entries[SET_WAYS];
};

struct memory_block {
	struct tags tags[BLOCK_SETS];
	struct memory_set sets[BLOCK_SETS];
};

INLINE __u64 memory_hash(const struct generation *gen, const struct packet *p)
{
	return mix(source_of(p) ^ gen->memories.seed);
}

/* Secret and odd, so the top bits of a product with it make a hash that no sender can foresee. */
INLINE __u64 kind_key(void)
{
	return root()->secret | 1;
}

/* A protocol and a port, hashed to 16 bits. It is never ANY_SERVICE. */
INLINE __u64 service_of(const struct packet *p)
{
	__u64 port = LIKELY(p->flags & HAS_PORTS) ? p->port : 0;

	return (port << 8 | p->protocol) * kind_key() >> 48 | 1;
}

/* Large packets weigh more, or a bot could warm up with small ones and flood with large. */
INLINE __u32 weight_of(const struct packet *p)
{
	return 1 + (__u16)p->length / 256;
}

INLINE __u32 idle_ms(const struct memory *m, __u32 now_ms)
{
	return ticks_since(now_ms, m->seen_ms, 32, 1000);
}

INLINE bool is_forgotten(const struct memory *m, __u32 idle)
{
	return UNLIKELY(idle > OVERLOAD_MEMORY_MS) &&
	       (idle > CALM_MEMORY_MS || !(m->flags & SEEN_IN_CALM));
}

/* The set that holds a source's memories, one for each service that it uses. */
struct memory_place {
	struct tags *tags;
	struct memory_set *set;
};

INLINE bool find_place(const struct generation *gen, __u64 hash, struct memory_place *at)
{
	__u64 index = place_of(&gen->memories, hash);
	struct memory_block *block =
		lines_at(gen->memories.first + index / BLOCK_SETS * BLOCK_LINES, BLOCK_LINES);

	if (UNLIKELY(!block))
		return false;
	OPAQUE(index);
	at->tags = &block->tags[index % BLOCK_SETS];
	at->set = &block->sets[index % BLOCK_SETS];
	return true;
}

INLINE __u16 memory_tag(__u64 hash, __u64 service)
{
	return hash >> MEMORY_TAG_SHIFT ^ service;
}

INLINE struct memory *recall_way(const struct memory_place *at, __u64 way, __u64 hash, __u32 now_ms)
{
	struct memory *m;

	OPAQUE(way);
	if (way >= SET_WAYS)
		return NULL;
	m = &at->set->entries[way];
	OPAQUE(m); /* or the compiler would work the address out anew at each use */
	if (UNLIKELY(m->check != (hash & MEMORY_CHECK_MASK)) || is_forgotten(m, idle_ms(m, now_ms)))
		return NULL;
	return m;
}

INLINE struct memory *recall(const struct memory_place *at, __u64 hash, __u64 service, __u32 now_ms)
{
	return recall_way(at, way_of(at->tags, memory_tag(hash, service)), hash, now_ms);
}

INLINE struct memory *memory_of(const struct generation *gen, const struct packet *p)
{
	__u64 hash = memory_hash(gen, p);
	struct memory_place at;

	if (!find_place(gen, hash, &at))
		return NULL;
	return recall(&at, hash, service_of(p), p->now / MILLISECOND);
}

#define SEEN_WORTH (1 << 20) /* more than the longest silence, in milliseconds */
#define KNOWN_WORTH (2 * SEEN_WORTH)

/* Known sources are the most valuable, then those that are proven or have come twice in calm. */
INLINE __u32 worth_of(const struct memory *m, __u32 now_ms)
{
	if ((!m->recent && !m->flags) || is_forgotten(m, idle_ms(m, now_ms)))
		return 0;
	if (m->flags & KNOWN)
		return KNOWN_WORTH + SEEN_WORTH - idle_ms(m, now_ms);
	return (m->flags & PROVEN || m->weight ? 2 : 1) * SEEN_WORTH - idle_ms(m, now_ms);
}

/* Returns the way of the least valuable memory, if that is worth no more than most. */
GLOBAL int cheapest_way(const struct memory_set *set, __u32 now_ms, __u32 most)
{
	__u64 least = -1ULL;

	for (int i = 0; set && i < SET_WAYS && least >> 3; i++) {
		__u64 ranked = (__u64)worth_of(&set->entries[i], now_ms) << 3 | i;

		least = MIN(least, ranked);
	}
	return least >> 3 > most ? NO_WAY : least % 8;
}

/* Gives the packet's source a new memory, in place of one that is worth no more than most. */
INLINE struct memory *make_memory(const struct memory_place *at, __u64 hash, const struct packet *p,
				  __u32 most)
{
	__u16 tag = memory_tag(hash, service_of(p));
	__u64 way = way_of(at->tags, tag);

	if (way == NO_WAY)
		way = (__u32)cheapest_way(at->set, p->now / MILLISECOND, most);
	OPAQUE(way);
	if (way >= SET_WAYS)
		return NULL;
	at->set->entries[way] = (struct memory){ .check = hash & MEMORY_CHECK_MASK,
						 .seen_ms = p->now / MILLISECOND,
						 .recent = weight_of(p) * ONE_PACKET };
	SHARED(at->tags->of[way]) = tag;
	return &at->set->entries[way];
}

/* What is left of a recent count after a pause. Between halvings it falls in a straight line. */
INLINE __u64 faded(__u64 recent, __u64 pause_ms)
{
	if (UNLIKELY(pause_ms >> HALF_LIFE_BITS))
		recent >>= MIN(pause_ms >> HALF_LIFE_BITS, 32);
	return recent - (recent * (pause_ms % (1 << HALF_LIFE_BITS)) >> (HALF_LIFE_BITS + 1));
}

/* A usual rate fades in a pause, or bots could each earn a high one by taking turns. */
INLINE __u64 weight_after(const struct memory *m, __u32 pause_ms)
{
	if (LIKELY(pause_ms < KNOWN_AFTER_MS))
		return m->weight;
	return m->weight >> MIN(pause_ms / (m->span_ms + KNOWN_AFTER_MS), 16);
}

/* The recent count that the source has at its usual rate. */
INLINE __u64 usual_recent(const struct memory *m, __u32 pause_ms)
{
	return (weight_after(m, pause_ms) * ONE_PACKET << (HALF_LIFE_BITS + 1)) / (m->span_ms ?: 1);
}

INLINE void learn_usual_rate(struct memory *m, const struct packet *p)
{
	__u32 span = m->span_ms + MIN(p->pause_ms, LONGEST_PAUSE_MS);
	__u32 weight = m->weight + weight_of(p);

	if (UNLIKELY(!(m->flags & SEEN_IN_CALM))) {
		m->flags |= SEEN_IN_CALM;
		m->weight = p->pause_ms != NEVER_SEEN;
		return;
	}
	if (span >= KNOWN_AFTER_MS || weight > 0xffff)
		m->flags |= KNOWN;
	/* Halving both keeps the rate, and lets older packets count for less. */
	if (UNLIKELY(span > LONGEST_SPAN_MS || weight > 0xffff)) {
		span /= 2;
		weight = (weight + 1) / 2;
	}
	m->span_ms = span;
	m->weight = weight;
}
