/*
 * Noting a stranger's first try takes a cache miss. At millions of strangers a second that
 * would use up the CPU, and the NIC would then lose known clients' packets with the rest.
 * The table of retries would also forget each try before its retry came.
 *
 * So a CPU that meets so many is in haste. It notes only a part of the sources, which take
 * turns of a second or more. Remembered sources are ranked as ever.
 */
#pragma once

#include "cpu.h"

#define HASTE_FROM 2000 /* light strangers a millisecond, on one CPU */
#define HASTE_PERIOD (8 * MILLISECOND)
#define TURNS 256
#define FEWEST_TURNS 8
#define TURN_SHIFT 27 /* every 134 ms one turn ends and another begins */

/* The part that is noted falls with the square of the flood, as each packet has its own cost. */
INLINE void steer_haste(struct haste *h, __u64 now)
{
	__u64 noted = TURNS - h->passed_over, wanted = TURNS;
	__u64 flood = (__u64)h->strangers * TURNS / noted * MILLISECOND / (now - h->since);

	if (flood > HASTE_FROM)
		wanted =
			MAX((__u64)TURNS * HASTE_FROM * HASTE_FROM / (flood * flood), FEWEST_TURNS);
	*h = (struct haste){ .since = now, .passed_over = TURNS - wanted };
}

/* A capture does not say how many CPUs shared its packets, so a replay is never in haste. */
INLINE bool is_passed_over(struct haste *h, const struct packet *p, __u64 hash)
{
	if (UNLIKELY(p->flags & (IS_DRY | IS_REPLAYED | IS_ADMIN)))
		return false;
	if (UNLIKELY(p->now - h->since > HASTE_PERIOD))
		steer_haste(h, p->now);
	return ((hash >> 8) + (p->now >> TURN_SHIFT)) % TURNS < h->passed_over;
}
