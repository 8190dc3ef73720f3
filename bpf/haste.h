/*
 * Ranking a packet takes cache misses. At millions of packets a second those would use up the
 * CPU, and the NIC would then lose known clients' packets with the rest. So a CPU that meets so
 * many is in haste, and saves in two ways. Neither touches a known source's usual rate.
 *
 * Among light strangers it notes first tries from only a part, which take turns of a second or
 * more. The table of retries would anyway forget each try before its retry came.
 *
 * And it sidelines a warm source whose packet a shared bucket has refused: for a moment, what
 * that sends counts as excess. A few of those packets are still ranked, and each adds the heat
 * of all that it stands for. So a client that is lighter than the bots stays ahead of them.
 */
#pragma once

#include "cpu.h"

#define HASTE_FROM 2000 /* packets a millisecond, on one CPU */
#define HASTE_PERIOD (8 * MILLISECOND)
#define TURNS 256
#define FEWEST_TURNS 8
#define TURN_SHIFT 27	     /* every 134 ms one turn ends and another begins */
#define SIDELINED_RANKED 500 /* packets a millisecond */
#define WIDEST_STRIDE 16

/* The part that is noted falls with the square of the flood, as each packet has its own cost. */
INLINE __u64 turns_to_note(const struct haste *h, __u64 elapsed)
{
	__u64 flood =
		(__u64)h->strangers * TURNS / (TURNS - h->passed_over) * MILLISECOND / elapsed;

	if (flood <= HASTE_FROM)
		return TURNS;
	return MAX((__u64)TURNS * HASTE_FROM * HASTE_FROM / (flood * flood), FEWEST_TURNS);
}

/* A wider stride blurs the heat more, so in haste it is no wider than the flood requires. */
INLINE void steer_sidelining(struct haste *h, __u64 flood)
{
	h->sidelines = flood > HASTE_FROM;
	h->stride = h->sidelines ? MIN(flood / SIDELINED_RANKED, WIDEST_STRIDE) : WIDEST_STRIDE;
}

INLINE void steer_haste(struct cpu *cpu, __u64 now)
{
	struct haste *h = &cpu->haste;
	__u64 elapsed = now - h->since, refused = 0;

#pragma unroll
	for (int rank = 0; rank < RANKS; rank++)
		refused += cpu->ranks[rank].refused;
	steer_sidelining(h, (refused - h->refused) * MILLISECOND / elapsed);
	h->passed_over = TURNS - turns_to_note(h, elapsed);
	h->since = now;
	h->refused = refused;
	h->strangers = 0;
}

/*
 * Returns NULL if the packet is spared haste. A capture does not say how many CPUs
 * shared its packets, so a replay always is.
 */
INLINE const struct haste *haste_for(struct cpu *cpu, const struct packet *p)
{
	if (UNLIKELY(p->flags & (IS_DRY | IS_REPLAYED | IS_ADMIN)))
		return NULL;
	if (UNLIKELY(p->now - cpu->haste.since > HASTE_PERIOD))
		steer_haste(cpu, p->now);
	return &cpu->haste;
}

INLINE bool is_passed_over(struct cpu *cpu, const struct packet *p, __u64 hash)
{
	const struct haste *h = haste_for(cpu, p);

	return h && ((hash >> 8) + (p->now >> TURN_SHIFT)) % TURNS < h->passed_over;
}

INLINE bool is_sidelining(struct cpu *cpu, const struct packet *p)
{
	const struct haste *h = haste_for(cpu, p);

	return h && h->sidelines;
}
