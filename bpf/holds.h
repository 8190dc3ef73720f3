/*
 * Holds are the shared buckets of "capacity: auto". The agent puts one on a service
 * that cannot cope, and retunes it by storing a new cost. They lapse by themselves.
 */
#pragma once

#include "cpu.h"
#include "meters.h"

struct hold {
	__u32 in_use;
	__u16 port;		/* 0 for any */
	__u8 protocol;		/* 0 for any */
	__u8 syn;		/* only connection attempts */
	struct outcomes before; /* what earlier holds counted in this place */
	struct limit limit;
};

struct holds {
	__u64 until;
	struct hold each[MAX_HOLDS];
};

DIRECT_MAP(holds, struct holds)

INLINE bool is_held(const struct hold *hold, const struct packet *p)
{
	return hold->in_use && (!hold->protocol || hold->protocol == p->protocol) &&
	       (!hold->port || (p->flags & HAS_PORTS && hold->port == p->port)) &&
	       (!hold->syn || p->flags & IS_SYN);
}

GLOBAL int holds_have_room(const struct generation *gen, struct packet *p, __u32 charge)
{
	struct cpu *cpu = this_cpu();

	if (!p || !cpu)
		return true;
#pragma nounroll
	for (__u64 i = 0; i < MAX_HOLDS; i++) {
		if (!is_held(&holds()->each[i], p))
			continue;
		/* Even a hold that only measures means that packets are lost. */
		p->flags |= MET_STRAIN;
		if (meter_any_bucket(gen, &holds()->each[i].limit, p, charge) != ANSWER_ROOM) {
			cpu->holds[i].refused += !(p->flags & IS_DRY);
			return false;
		}
		cpu->holds[i].admitted += charge;
	}
	return true;
}

INLINE bool holds_hold(const struct generation *gen, const struct packet *p)
{
	return UNLIKELY(gen->features & USES_HOLDS) && p->now < SHARED(holds()->until);
}
