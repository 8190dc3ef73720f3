/* Automatic bans, which cover one rule and expire by the clock. */
#pragma once

#include "cpu.h"
#include "generation.h"
#include "host_bans.h"

/*
 * An entry of a rule's ban table. It holds the whole source, since a ban must
 * never fall on a neighbour in the table. The state is BANNED | the time the
 * ban ends, or strikes << 32 | the millisecond of the first.
 */
struct offender {
	__u64 source;
	__u64 state;
};

enum ban_layout {
	OFFENDERS_PER_LINE = 4,
	BANNED_BIT = 63,
};

#define BANNED (1ULL << BANNED_BIT)
#define ONE_STRIKE (1ULL << 32)

INLINE bool ban_holds(__u64 state, __u64 now)
{
	return state & BANNED && now < (state & ~BANNED);
}

INLINE struct offender *offenders_near(const struct ban_rule *ban, __u64 source)
{
	return hashed_line(&ban->table, mix(source ^ ban->table.seed));
}

GLOBAL int is_banned_from_rule(const struct ban_rule *ban, const struct packet *p)
{
	struct offender *line;
	__u64 source;

	if (!ban || !p || !(line = offenders_near(ban, source = source_of(p))))
		return false;
	for (int i = 0; i < OFFENDERS_PER_LINE; i++)
		if (SHARED(line[i].source) == source && ban_holds(SHARED(line[i].state), p->now))
			return true;
	return false;
}

/* The state with whatever has expired taken out, which also orders entries by their worth. */
INLINE __u64 live_state(const struct ban_rule *ban, __u64 state, __u64 now)
{
	if (state & BANNED)
		return ban_holds(state, now) ? state : 0;
	/* Signed, since another CPU's clock may be ahead. */
	__s32 age = now / MILLISECOND - state;

	return age < (__s32)ban->within_ms && age > -1000 ? state : 0;
}

/* The source's own entry, or else the one that matters least. A ban is never given up. */
INLINE struct offender *find_offender(const struct ban_rule *ban, __u64 source, __u64 now)
{
	struct offender *line = offenders_near(ban, source), *found = NULL;
	__u64 least = BANNED;

	for (int i = 0; line && i < OFFENDERS_PER_LINE; i++) {
		__u64 state = live_state(ban, SHARED(line[i].state), now);

		if (SHARED(line[i].source) == source)
			return &line[i];
		if (state < least) {
			least = state;
			found = &line[i];
		}
	}
	return found;
}

/* Counts a drop against its source. A strike that loses a race is not counted. */
GLOBAL int strike(const struct ban_rule *ban, const struct packet *p)
{
	struct cpu *cpu = this_cpu();
	struct offender *o;
	__u64 source, seen, state;

	if (!ban || !p || !cpu || !(o = find_offender(ban, source = source_of(p), p->now)))
		return 0;
	seen = SHARED(o->state);
	state = live_state(ban, seen, p->now);
	if (state & BANNED)
		return 0;
	if (!state || SHARED(o->source) != source)
		state = (__u32)(p->now / MILLISECOND);
	state += ONE_STRIKE;
	if (state / ONE_STRIKE >= ban->after)
		state = BANNED | (p->now + ban->duration);
	if (__sync_val_compare_and_swap(&o->state, seen, state) != seen)
		return 0;
	SHARED(o->source) = source;
	if (state & BANNED)
		cpu->bans++;
	return 0;
}
