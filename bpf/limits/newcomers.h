/*
 * What happens to a source that has no bucket. In a full table it shares a slot with
 * another source and inherits that one's debt, which keeps a limit exact however many
 * sources there are. But a forged flood fills a slow limit's table, and its debts must not
 * fall on real clients.
 */
#pragma once

#include "../ranking/memory.h"
#include "../ranking/retries.h"
#include "bucket.h"

#define VISIT_MS 5500

enum heir {
	FIRST_VISIT, /* not seen for some seconds */
	KNOWN_HEIR,
	OTHER_HEIR,
};

GLOBAL int kind_of_heir(const struct generation *gen, const struct packet *p, __u64 hash,
			__u32 charge)
{
	struct memory *m;

	if (!gen || !p || sight(hash, p->now, VISIT_MS, charge) == NEVER_SEEN)
		return FIRST_VISIT;
	if (gen->memories.first == NO_TABLE)
		return KNOWN_HEIR; /* for all that can be told */
	m = memory_of(gen, p);
	return m && m->flags & KNOWN ? KNOWN_HEIR : OTHER_HEIR;
}

/*
 * Returns the newcomer's allowance. On a first visit the inherited debt pays for
 * the packet, so forged sources add nothing to it, and no debt shrinks. Other
 * heirs may run it up to half of the burst, which leaves the rest to known sources.
 */
INLINE __u64 inherit(const struct generation *gen, const struct limit *limit, struct packet *p,
		     __u64 hash, __u64 debt, __u64 *cost, __u64 allowance, bool charge)
{
	if (limit->reason == REASON_SOURCE)
		p->flags |= IS_NEWCOMER;
	if (LIKELY(!debt) || limit->flags & IS_SINGLE)
		return allowance;
	p->flags |= MET_FULL_TABLE;
	switch (kind_of_heir(gen, p, hash, charge)) {
	case FIRST_VISIT:
		*cost = *cost > debt ? *cost - debt : 0;
		return debt + *cost;
	case KNOWN_HEIR:
		return allowance;
	default:
		return MIN(allowance, limit->burst / 2);
	}
}
