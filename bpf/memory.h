/*
 * Memories of the sources that were let in. In calm a source's usual rate is
 * learnt, and all the usual rates together fit the capacity, or it would not have
 * been calm. So in a flood each can be given its own, and a bot that warmed up
 * gently has earned only a gentle rate.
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
};

enum memory_flag {
	SEEN_IN_CALM = 1 << 0,
	KNOWN = 1 << 1,	  /* seen in calm, a second apart */
	RETRIED = 1 << 2, /* and was then let in */
	PROVEN = 1 << 3,  /* by a handshake or a cookie */
	FROZEN = 1 << 4,  /* its usual rate stays as it was when the overload began */
};

/* Of two CPUs that write at once, either is near enough, so nothing here is atomic. */
struct memory {
	__u16 check; /* more of the hash */
	__u8 flags;
	__u8 standing; /* the seconds of calm in which it was seen */
	__u32 seen_ms;
	__u32 ready_us; /* from when on its usual rate allows another packet */
	__u16 weight;	/* of its packets within the span */
	__u16 span_ms;
};

struct memory_set {
	struct memory entries[SET_WAYS];
};

struct memory_block {
	struct tags tags[BLOCK_SETS];
	struct memory_set sets[BLOCK_SETS];
};

/* A microsecond of 1024 nanoseconds spares a division. */
INLINE __u32 microseconds(__u64 ns)
{
	return ns >> 10;
}

INLINE __u64 memory_hash(const struct generation *gen, const struct packet *p)
{
	return mix(source_of(p) ^ gen->memories.seed);
}

/* Large packets weigh more, or a bot could warm up with small ones and flood with large. */
INLINE __u32 weight_of(const struct packet *p)
{
	return 1 + (__u16)p->length / 256;
}

/* Another CPU's clock may be a little ahead. */
INLINE __u32 idle_ms(const struct memory *m, __u32 now_ms)
{
	__u32 idle = now_ms - m->seen_ms;

	return idle > -1000U ? 0 : idle;
}

INLINE bool is_forgotten(const struct memory *m, __u32 now_ms)
{
	return idle_ms(m, now_ms) > (m->flags & SEEN_IN_CALM ? CALM_MEMORY_MS : OVERLOAD_MEMORY_MS);
}

/* Where a source's memory would be. */
struct memory_place {
	struct tags *tags;
	struct memory_set *set;
	__u32 way_bit; /* of the entry that has its tag; 0 if none has */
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
	at->way_bit = way_bit_of(at->tags, hash >> MEMORY_TAG_SHIFT);
	return true;
}

INLINE struct memory *recall(const struct memory_place *at, __u64 hash, __u32 now_ms)
{
	struct memory *m;
	__u64 way;

	if (LIKELY(!at->way_bit))
		return NULL;
	way = lowest_bit(at->way_bit);
	OPAQUE(way);
	if (way >= SET_WAYS)
		return NULL;
	m = &at->set->entries[way];

	return m->check == (hash & MEMORY_CHECK_MASK) && !is_forgotten(m, now_ms) ? m : NULL;
}

INLINE struct memory *memory_of(const struct generation *gen, const struct packet *p)
{
	__u64 hash = memory_hash(gen, p);
	struct memory_place at;

	return find_place(gen, hash, &at) ? recall(&at, hash, p->now / MILLISECOND) : NULL;
}

/*
 * Most of a botnet's sources have only retried. A note beside the tag says so, which
 * spares their ranking the cache miss of reading the memory.
 */
INLINE bool has_only_retried(const struct memory_place *at)
{
	return SHARED(at->tags->notes) & at->way_bit;
}

/* A note that loses a race with another CPU is put right at the source's next admission. */
INLINE void note_flags(const struct memory_place *at, __u8 flags)
{
	__u16 notes = SHARED(at->tags->notes);

	if (!!(notes & at->way_bit) != ((flags & (KNOWN | RETRIED | PROVEN)) == RETRIED))
		SHARED(at->tags->notes) = notes ^ at->way_bit;
}

#define SEEN_ONCE_WORTH (1ULL << 24)
#define SEEN_AGAIN_WORTH (1ULL << 25)
#define GRACE_MS 5000 /* for a source to come again, before a first sighting may push it out */

/* How valuable a memory is. Each second of standing makes up for four of silence. */
GLOBAL int worth_of(const struct memory *m, __u32 now_ms)
{
	if (!m || !m->flags || is_forgotten(m, now_ms))
		return 0;
	return (m->flags == SEEN_IN_CALM && !m->standing ? SEEN_ONCE_WORTH : SEEN_AGAIN_WORTH) +
	       m->standing * 4000 - idle_ms(m, now_ms);
}

/*
 * Gives a new source the place of the least valuable memory. A source seen for the first
 * time cannot push out one that has come twice, so forged sources push out no real ones. A
 * source that has come twice can push out any, so a full table never shuts out later
 * clients.
 */
GLOBAL int make_room(struct tags *tags, struct memory_set *set, __u64 hash, const struct packet *p,
		     __u32 came_twice)
{
	__u64 least = -1ULL, way;
	__u32 now_ms;

	if (!tags || !set || !p)
		return NO_WAY;
	now_ms = p->now / MILLISECOND;
	if ((way = way_of(tags, hash >> MEMORY_TAG_SHIFT)) == NO_WAY) {
		for (int i = 0; i < SET_WAYS && least >> 3; i++) {
			__u64 ranked = (__u64)(__u32)worth_of(&set->entries[i], now_ms) << 3 | i;

			least = MIN(least, ranked);
		}
		way = least % 8;
	} else {
		least = 0;
	}
	OPAQUE(way);
	if (way >= SET_WAYS || (least >> 3 > SEEN_ONCE_WORTH - GRACE_MS && !came_twice))
		return NO_WAY;
	set->entries[way] = (struct memory){ .check = hash & MEMORY_CHECK_MASK,
					     .standing = !!came_twice,
					     .seen_ms = now_ms };
	SHARED(tags->of[way]) = hash >> MEMORY_TAG_SHIFT;
	return way;
}

/* A fast source's span is halved before it reaches a second, so its standing tells the time. */
INLINE bool becomes_known(const struct memory *m, const struct packet *p, __u32 span, __u32 weight)
{
	return !(p->flags & MET_STRAIN) &&
	       (span >= KNOWN_AFTER_MS || (weight > 0xffff && m->standing >= 2));
}

INLINE void learn_usual_rate(struct memory *m, const struct packet *p, __u32 now_ms)
{
	__u32 idle = idle_ms(m, now_ms);
	/* A rate fades in a pause, or bots could each earn a high one by taking turns. */
	__u32 fading = MIN(idle / MAX(m->span_ms, KNOWN_AFTER_MS), 16);
	__u32 span = m->span_ms + MIN(idle, LONGEST_PAUSE_MS);
	__u32 weight = (m->weight >> fading) + weight_of(p);

	if (!(m->flags & SEEN_IN_CALM)) {
		m->flags |= SEEN_IN_CALM;
		span = weight = 0;
	} else if (idle > now_ms % 1000 && m->standing < 255) {
		m->standing++;
	}
	/* A slow source's rate is a rough guess, so each pause fills its bucket anew. */
	if (m->flags & KNOWN ? idle >= KNOWN_AFTER_MS : becomes_known(m, p, span, weight)) {
		m->flags |= KNOWN;
		m->ready_us = microseconds(p->now - 10 * 60 * SECOND);
	}
	/* Halving both keeps the rate, and lets older packets count for less. */
	if (span > LONGEST_SPAN_MS || weight > 0xffff) {
		span /= 2;
		weight = (weight + 1) / 2;
	}
	m->span_ms = span;
	m->weight = weight;
}

/*
 * Notes a source that was let in. In calm its usual rate is learnt; under overload, only
 * that it is real.
 */
GLOBAL int remember(const struct generation *gen, const struct packet *p, __u32 calm)
{
	struct memory_place at;
	struct memory *m;
	__u32 now_ms, proof;
	__u64 hash, way;

	if (!gen || !p || !find_place(gen, hash = memory_hash(gen, p), &at))
		return 0;
	now_ms = p->now / MILLISECOND;
	proof = (p->flags & IS_PROVEN ? PROVEN : 0) | (p->flags & HAS_RETRIED ? RETRIED : 0);
	if (!(m = recall(&at, hash, now_ms))) {
		if (!calm && !proof)
			return 0;
		way = (__u32)make_room(at.tags, at.set, hash, p, proof);
		OPAQUE(way);
		if (way >= SET_WAYS)
			return 0;
		m = &at.set->entries[way];
		at.way_bit = 1 << way;
	}
	if (m->flags & KNOWN && p->flags & MET_STRAIN) /* see strain.h */
		calm = false;
	/* A known source's first packet in an overload ends a pause, which must count. */
	if (calm || (m->flags & (KNOWN | FROZEN)) == KNOWN)
		learn_usual_rate(m, p, now_ms);
	if (calm)
		m->flags &= ~FROZEN;
	else if (m->flags & KNOWN)
		m->flags |= FROZEN;
	else /* it has to show a second of calm anew */
		m->flags &= ~SEEN_IN_CALM;
	m->flags |= proof;
	m->seen_ms = now_ms;
	note_flags(&at, m->flags);
	return 0;
}

#define USUAL_BURST_PACKETS 8
#define USUAL_BURST_US 2000000
#define LONGEST_GAP_US 60000000

/*
 * Each known source has a token bucket of its own, a little faster than its usual
 * rate. With more to spare, bots that warmed up could together crowd out the clients. It is
 * charged for what the source offers, let in or not, so one that floods keeps it empty.
 */
INLINE bool is_within_usual_rate(const struct memory *m, const struct packet *p)
{
	/* A time further ahead is an old one that has wrapped round. */
	return m->ready_us - microseconds(p->now) - 1 >= LONGEST_GAP_US;
}

/* In nanoseconds. */
INLINE __u64 wait_for_usual_rate(const struct memory *m, const struct packet *p)
{
	return is_within_usual_rate(m, p) ? 0 : (__u64)(m->ready_us - microseconds(p->now)) << 10;
}

/* Charges that bucket, and returns how empty it was, in 256ths. */
INLINE __u32 spend_usual_rate(struct memory *m, const struct packet *p)
{
	__u64 gap, burst, credit, emptiness;
	__u32 now_us;

	now_us = microseconds(p->now);
	gap = (__u64)microseconds(m->span_ms * MILLISECOND) * weight_of(p) / (m->weight ?: 1);
	gap = MIN(gap, LONGEST_GAP_US) * 7 / 8;
	/* Bursts differ by up to a packet, or bots that start together would come in waves. */
	burst = MAX(USUAL_BURST_PACKETS * gap, USUAL_BURST_US) + (gap * m->check >> 16);
	credit = MIN((__u32)(now_us - m->ready_us), burst);
	emptiness = (burst - credit) * 255 / burst;
	if (!(p->flags & IS_DRY))
		m->ready_us = now_us - credit + gap;
	return emptiness;
}
