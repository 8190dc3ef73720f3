/*
 * Holds are the shared buckets of "capacity: auto". The agent puts one on a service
 * that cannot cope, and retunes it by storing a new cost. They lapse by themselves.
 */
#pragma once

#include "../common/cpu.h"
#include "meters.h"

enum hold_flag {
	HOLD_IPV4 = 1 << 0, /* a place with neither family is free */
	HOLD_IPV6 = 1 << 1,
	HOLD_SYN = 1 << 2,	/* only connection attempts */
	HOLD_REQUESTS = 1 << 3, /* and the segments that end a write */
	HOLD_WARY = 1 << 4,	/* nothing is learnt from the service, not even from its ACKs */
};

struct hold {
	__u32 flags;
	__u16 port;	/* 0 for any */
	__u8 protocol;	/* 0 for any */
	__u8 to_length; /* of the prefix, for the agent */
	__u64 from;	/* the agent keeps putting this off for a standby hold */
	struct address to;
	struct address to_mask;
	struct outcomes before; /* what earlier holds counted in this place */
	struct limit limit;
};

struct holds {
	__u64 from; /* the earliest of theirs */
	__u64 until;
	__u64 has_requests; /* one of them is on requests */
	struct hold each[MAX_HOLDS];
};

DIRECT_MAP(holds, struct holds)

INLINE bool is_for_service(const struct hold *hold, const struct packet *p)
{
	return hold->flags & (p->flags & IS_IPV6 ? HOLD_IPV6 : HOLD_IPV4) && p->now >= hold->from &&
	       (!hold->protocol || hold->protocol == p->protocol) &&
	       (!hold->port || (p->flags & HAS_PORTS && hold->port == p->port)) &&
	       !(((p->to.hi ^ hold->to.hi) & hold->to_mask.hi) |
		 ((p->to.lo ^ hold->to.lo) & hold->to_mask.lo));
}

INLINE bool is_of_held_kind(const struct hold *hold, const struct packet *p)
{
	if (UNLIKELY(hold->from) && p->flags & IS_ESTABLISHED) /* an upload may just have begun */
		return false;
	return !(hold->flags & HOLD_SYN) || p->flags & IS_SYN ||
	       (hold->flags & HOLD_REQUESTS && p->flags & IS_TCP && p->tcp_flags & TCP_PSH);
}

INLINE bool is_held(const struct hold *hold, const struct packet *p)
{
	return is_for_service(hold, p) && is_of_held_kind(hold, p);
}

INLINE void count_hold_refusal(struct cpu *cpu, const struct limit *limit, const struct packet *p)
{
	cpu->holds[limit->id % MAX_HOLDS].refused += !(p->flags & IS_DRY);
}

/* Returns the place of the hold that has no room, or MAX_HOLDS. */
GLOBAL int refusing_hold(const struct generation *gen, struct packet *p, __u32 charge)
{
	struct cpu *cpu = this_cpu();

	if (!p || !cpu)
		return MAX_HOLDS;
#pragma nounroll
	for (__u64 i = 0; i < MAX_HOLDS; i++) {
		if (!is_for_service(&holds()->each[i], p))
			continue;
		if (holds()->each[i].flags & HOLD_WARY)
			p->flags |= MET_OVERLOAD;
		if (!is_of_held_kind(&holds()->each[i], p))
			continue;
		if (meter_bucket(gen, &holds()->each[i].limit, p, charge) != ANSWER_ROOM) {
			count_hold_refusal(cpu, &holds()->each[i].limit, p);
			return i;
		}
		cpu->holds[i].admitted += charge;
	}
	return MAX_HOLDS;
}

INLINE bool holds_hold(const struct generation *gen, const struct packet *p)
{
	return UNLIKELY(gen->features & USES_HOLDS) && p->now >= SHARED(holds()->from) &&
	       p->now < SHARED(holds()->until);
}

/* Returns the limit of the hold in a place, if there is one and it applies to the packet. */
INLINE const struct limit *limit_of_hold(const struct packet *p, __u64 place)
{
	const struct hold *hold;

	OPAQUE(place);
	if (place >= MAX_HOLDS || p->now >= SHARED(holds()->until))
		return NULL;
	hold = &holds()->each[place];
	return is_held(hold, p) ? &hold->limit : NULL;
}
