/*
 * How much each kind of traffic has grown since calm. Each service counts a sample of its packets
 * by kind, both lately and over a long time of calm. Every so often a packet turns those counts
 * into a byte of growth for each kind, which is all that the others read.
 */
#pragma once

#include "kinds.h"

enum growth_layout {
	SERVICE_BITS = 6, /* services that share a place are counted as one */
	KINDS_AT_ONCE = 32,
	LATELY_MS = 128,
	CALM_HORIZON_MS = 1 << 21, /* 35 minutes */
	GROWING_PERIOD_MS = 2 * LATELY_MS,
	SHORTEST_CALM_MS = 2000,
	UPDATES_LATELY = 4,
	FEWEST_PER_UPDATE = 16, /* packets */
	SAMPLES_LATELY = 1024,
	CHANCE_PACKETS = 6, /* so many may come lately of any kind, and mean nothing */
};

struct tally {
	__u64 lately; /* this and the next are in units of ONE_PACKET */
	__u64 in_calm;
	__u32 packets; /* these two only count up, for those who ask how clients fare */
	__u32 refused;
};

struct service {
	__u64 skipped;	  /* the share of packets that are not counted, of 2^64 */
	__u64 stale_at;	  /* from then on every packet is counted, since the traffic has fallen */
	__u32 was_short;  /* no packet found calm before the last update */
	__u32 is_unusual; /* the traffic is more than any burst that calm has shown */
	__u64 has_lost_calm; /* it was short, and has a calm to compare with */
	__u8 growth[KINDS];
	__u64 leader;	/* the greatest growth of a domain */
	__u64 apart[8]; /* every packet reads the lines above, and counted ones write those below */

	__u64 stride; /* each packet that is counted stands for so many */
	__u64 updated_at;
	__u64 due; /* at this total of packets lately */
	__u64 calm_ms;
	__u64 was_calm; /* for some packet since the update */
	__u64 peak;	/* of the total lately, in any burst that has ended */
	__u64 rise;	/* the same, in the present one */
	__u64 refused_at_rise;
	__u64 has_queries;
	__u64 usual_growth; /* of domains, each weighed by its traffic in calm */
	struct tally total;
	struct tally tallies[KINDS];
};

struct services {
	struct service each[1 << SERVICE_BITS];
	__u64 first_at; /* a service that nobody has used has been calm since then */
	__u64 period;
	__u64 growing[2]; /* a bit for each service that has doubled, in this period and the last */
};

DIRECT_MAP(services, struct services)

INLINE struct service *service_at(__u64 service)
{
	struct service *s = &services()->each[service >> (16 - SERVICE_BITS)];

	OPAQUE(s);
	return s;
}

/* What an update does to every tally. */
struct update {
	__u64 keep;	 /* of lately, in 65536ths */
	__u64 forget;	 /* halvings of in_calm */
	__u64 calm_ms;	 /* that in_calm covers */
	__u64 allowance; /* for chance and for kinds never seen, like in_calm */
	__u64 common;	 /* growth up to this counts half */
};

/* Takes the two counts of a tally, and returns a logarithm. */
INLINE __u64 growth_between(const struct generation *gen, __u64 in_calm, __u64 lately,
			    const struct update *u, __u64 allowance)
{
	__u64 at_this_rate = lately * u->calm_ms / LATELY_MS;

	if (at_this_rate <= in_calm)
		return 0;
	return log_of(gen, (at_this_rate + allowance) * 16 / (in_calm + allowance)) - 4 * DOUBLING;
}

/* Returns the tally's growth. */
INLINE __u64 update_tally(const struct generation *gen, struct tally *t, const struct update *u)
{
	__u64 lately = t->lately * u->keep >> 16, in_calm = t->in_calm >> u->forget;
	__u64 growth = growth_between(gen, in_calm, lately, u, u->allowance);

	t->lately = lately;
	t->in_calm = in_calm;
	return growth - MIN(growth, u->common) / 2;
}

GLOBAL int update_kinds(const struct generation *gen, struct service *s, const struct update *u,
			__u64 first)
{
	if (!gen || !s || !u || first > KINDS - KINDS_AT_ONCE)
		return 0;
#pragma nounroll
	for (__u64 i = 0; i < KINDS_AT_ONCE; i++)
		s->growth[first + i] = update_tally(gen, &s->tallies[first + i], u);
	return 0;
}

/*
 * What a kind may send without having grown, as halvings of the service's rate in calm. It is
 * most where one new session can fill a kind by itself, as it does its prefixes and its port.
 */
INLINE __u64 allowance_shift(__u64 kind)
{
	if (kind < BY_LENGTH)
		return kind < BY_PACE ? 5 : 4;
	return kind < BY_SOURCE_PORT ? 6 : 3;
}

/*
 * The clock of calm stands still while no packet finds calm, and older calm counts for half. What
 * came just before an overload was its start, so a calm that was no longer than that is forgotten.
 * Returns whether there is a calm to compare with.
 */
INLINE bool plan_update(struct service *s, __u64 elapsed_ms, struct update *u)
{
	__u64 calm_ms = s->calm_ms + (s->was_calm || elapsed_ms > LATELY_MS ? elapsed_ms : 0);
	bool has_calm = s->was_calm || calm_ms >= SHORTEST_CALM_MS;

	u->keep = (LATELY_MS << 16) / (LATELY_MS + elapsed_ms);
	u->forget = has_calm ? MIN(calm_ms / CALM_HORIZON_MS, 63) : 63;
	s->calm_ms = calm_ms >> u->forget;
	s->was_short = !s->was_calm;
	s->was_calm = false;
	s->has_lost_calm = s->was_short && has_calm;
	u->calm_ms = MAX(s->calm_ms, LATELY_MS);
	return has_calm;
}

/* Updates come by the count of packets, so a flood's first few dozen already bring one. */
INLINE void plan_counting(struct service *s)
{
	__u64 lately = s->total.lately, stride = lately / (SAMPLES_LATELY * ONE_PACKET) + 1;

	s->due = lately + MAX(lately / UPDATES_LATELY, FEWEST_PER_UPDATE * ONE_PACKET);
	s->stride = stride;
	s->stale_at = (s->updated_at + LATELY_MS) * MILLISECOND;
	s->skipped = -1ULL - -1ULL / stride;
}

/*
 * Some services get their traffic in bursts, which make every kind grow for a moment. A burst
 * becomes usual once it has ended, unless far more of it was refused than let in.
 */
INLINE void follow_bursts(struct service *s)
{
	__u64 lately = s->total.lately;

	if (!s->was_short && lately > s->rise) {
		s->rise = lately;
		s->refused_at_rise = s->total.refused;
	} else if (lately < s->rise / 2) {
		if ((__u32)(s->total.refused - s->refused_at_rise) <= 3 * s->rise / ONE_PACKET)
			s->peak = MAX(s->peak, s->rise);
		s->rise = 0;
	}
	s->is_unusual =
		s->was_short || (s->calm_ms >= SHORTEST_CALM_MS && lately > s->peak * 5 / 4);
}

/*
 * Returns how many services share the allowance for chance with this one, itself included. If each
 * had its own, a flood at random ports would hide in them.
 */
INLINE __u64 count_growing(const struct service *s, __u64 place, bool has_doubled)
{
	__u64 period = s->updated_at / GROWING_PERIOD_MS, *growing = services()->growing;

	if (period > services()->period) {
		growing[1] = period == services()->period + 1 ? growing[0] : 0;
		growing[0] = 0;
		services()->period = period;
	}
	if (!has_doubled)
		return 1;
	growing[0] |= 1ULL << place % 64;
	return count_bits(growing[0] | growing[1]);
}

GLOBAL int update_query_kinds(const struct generation *gen, struct service *s, struct update *u,
			      __u64 allowance);

/*
 * A flood that looks like the clients makes every shape and prefix grow as the whole service does.
 * That says less about a packet than growth of its own, so it counts half. With no calm, the
 * allowances are parts of the present traffic, and the kinds that send most go last.
 */
GLOBAL int update_growth(const struct generation *gen, struct service *s, __u64 elapsed_ms,
			 __u64 place)
{
	struct update u = {};
	__u64 chance, common, whole;
	bool has_calm;

	if (!gen || !s)
		return 0;
	has_calm = plan_update(s, elapsed_ms, &u);
	u.allowance = chance = CHANCE_PACKETS * ONE_PACKET * u.calm_ms / LATELY_MS;
	common = update_tally(gen, &s->total, &u) * has_calm;
	chance /= count_growing(s, place, common >= DOUBLING);
	s->peak >>= u.forget;
	follow_bursts(s);
	whole = has_calm ? s->total.in_calm : 4 * s->total.lately;
	plan_counting(s);
#pragma nounroll
	for (__u64 first = 0; first < BY_QUERY_TYPE; first += KINDS_AT_ONCE) {
		u.allowance = chance + (whole >> allowance_shift(first));
		u.common = first < BY_LENGTH ? 0 : common;
		update_kinds(gen, s, &u, first);
	}
	if (s->has_queries)
		update_query_kinds(gen, s, &u, chance + (whole >> allowance_shift(BY_LENGTH)));
	return 0;
}

/* By chance rather than by count, which traffic with a rhythm would fool. */
INLINE bool is_due_to_be_counted(const struct service *s, const struct packet *p, __u64 hash)
{
	return (hash + p->now + p->recent) * GOLDEN_RATIO >= s->skipped || p->now >= s->stale_at;
}

/* How many packets a counted one stands for. */
INLINE __u64 stride_for(const struct service *s, const struct packet *p)
{
	return p->now < s->stale_at ? s->stride : 1;
}

INLINE void add_to_tally(struct tally *t, __u64 packets, __u64 calm, __u64 refused)
{
	t->lately += packets * ONE_PACKET;
	t->in_calm += calm * ONE_PACKET;
	t->packets += packets;
	t->refused += refused;
}

/*
 * Returns the milliseconds since the last update if this packet is to make the next, and else -1.
 * A count that loses a race with another CPU is lost, which a sample can bear.
 */
GLOBAL long add_to_tallies(const struct generation *gen, const struct packet *p, __u32 calm,
			   __u32 refused)
{
	__u64 packets, last, since, now_ms;
	struct service *s;

	if (!gen || !p)
		return -1;
	s = service_at(service_of(p));
	packets = stride_for(s, p);
	calm *= packets;
	refused *= packets;
#define ADD(kind) add_to_tally(&s->tallies[kind], packets, calm, refused)
	ADD(history_kind(p));
	EACH_TRAIT(ADD, gen, p, kind_key());
#undef ADD
	add_to_tally(&s->total, packets, calm, refused);
	s->was_calm |= calm;

	now_ms = p->now / MILLISECOND;
	if (UNLIKELY(!services()->first_at))
		services()->first_at = now_ms;
	last = SHARED(s->updated_at);
	since = MIN(last ?: services()->first_at, now_ms);
	if ((s->total.lately >= s->due || now_ms - since >= LATELY_MS / 2) &&
	    __sync_val_compare_and_swap(&s->updated_at, last, MAX(now_ms, last)) == last)
		return now_ms - since;
	return -1;
}

/* The two steps follow each other rather than nest, which spares the stack. */
INLINE void count_kinds(const struct generation *gen, const struct packet *p, bool calm,
			bool refused)
{
	long elapsed_ms = add_to_tallies(gen, p, calm, refused);

	if (elapsed_ms >= 0)
		update_growth(gen, service_at(service_of(p)), elapsed_ms,
			      service_of(p) >> (16 - SERVICE_BITS));
}
