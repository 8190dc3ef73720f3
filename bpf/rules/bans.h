/*
 * A rule's automatic bans, which expire by the clock. A word apart from their table
 * says when the last of them ends, so a rule that has banned nobody looks nothing up.
 */
#pragma once

#include "../common/cpu.h"
#include "../limits/bucket.h"

/*
 * An offender holds its whole prefix, since a ban must never fall on a neighbour
 * in the table. The state is BANNED | the time the ban ends, or strikes << 32 |
 * the millisecond of the first.
 */
struct offender {
	struct address address;
	__u64 state;
	__u32 bits; /* of the prefix */
	__u8 ipv6;
	__u8 observed; /* its strikes or its ban come from observing, and do not hold when enforcing
			*/
	__u16 unused;
};

enum ban_layout {
	OFFENDERS_PER_SET = 4,
	STRIKES_BIT = 32,
	BANNED_BIT = 63,
};

struct offender_set {
	struct offender entries[OFFENDERS_PER_SET];
};

#define BANNED (1ULL << BANNED_BIT)
#define ONE_STRIKE (1ULL << STRIKES_BIT)

/*
 * A forged source must not get an administrator banned. So at an admin port, only a rule
 * that names the port can ban, and never a packet of an open session.
 */
INLINE bool can_be_banned(const struct rule *rule, const struct packet *p)
{
	return LIKELY(!(p->flags & IS_ADMIN)) ||
	       (rule->flags & RULE_BANS_AT_ADMIN_PORTS && !(p->flags & IS_ESTABLISHED));
}

INLINE __u64 *last_ban_end(const struct ban_rule *ban)
{
	return &first_chunk()->lines[ban->summary % CHUNK_LINES].words[0];
}

/* The prefix that a limit counts the packet under, which is what its ban covers. */
INLINE struct offender offender_of(const struct limit *limit, const struct packet *p)
{
	const struct address *mask = mask_for(limit, p);

	return (struct offender){
		.address = { p->from.hi & mask->hi, p->from.lo & mask->lo },
		.bits = limit->prefixes[p->flags & (IS_IPV6 | IS_OWN_SOURCE)],
		.ipv6 = p->flags & IS_IPV6,
	};
}

INLINE bool is_same_offender(const struct offender *a, const struct offender *b)
{
	return SHARED(a->address.hi) == b->address.hi && SHARED(a->address.lo) == b->address.lo &&
	       a->bits == b->bits && a->ipv6 == b->ipv6;
}

INLINE struct offender_set *offenders_near(const struct ban_rule *ban, const struct offender *o)
{
	return hashed_set(&ban->table, mix((o->address.hi ^ ban->table.seed) + mix(o->address.lo)));
}

INLINE bool counts_now(const struct rule *rule, const struct offender *o)
{
	return !o->observed || !(rule->flags & RULE_ENFORCED);
}

INLINE bool is_banned_as(const struct rule *rule, struct offender wanted, const struct packet *p)
{
	struct offender_set *set = offenders_near(&rule->ban, &wanted);

#pragma unroll
	for (int i = 0; set && i < OFFENDERS_PER_SET; i++) {
		const struct offender *o = &set->entries[i];

		if (is_same_offender(o, &wanted))
			return SHARED(o->state) > (BANNED | p->now) && counts_now(rule, o);
	}
	return false;
}

GLOBAL int find_rule_ban(const struct generation *gen, const struct rule *rule,
			 const struct packet *p)
{
	if (!gen || !rule || !p)
		return false;
#pragma nounroll
	for (__u64 i = 0; i < MAX_BAN_LIMITS && i < rule->ban.limit_count; i++)
		if (is_banned_as(rule, offender_of(limit_at(gen, rule->ban.limits[i]), p), p))
			return true;
	/* Layout 1 banned the whole /64 where a limit's prefix is longer, and an upgrade keeps such
	 * bans. */
	return (p->flags & (IS_IPV6 | IS_OWN_SOURCE)) == IS_IPV6 &&
	       limit_at(gen, rule->ban.limits[0])->prefixes[IS_IPV6] > 64 &&
	       is_banned_as(rule,
			    (struct offender){ .address.hi = p->from.hi, .bits = 64, .ipv6 = true },
			    p);
}

INLINE bool is_banned_from_rule(const struct generation *gen, const struct rule *rule,
				const struct packet *p)
{
	return rule->flags & RULE_BANS && UNLIKELY(p->now < SHARED(*last_ban_end(&rule->ban))) &&
	       can_be_banned(rule, p) && find_rule_ban(gen, rule, p);
}

/* The state with whatever has expired taken out. The larger it is, the more the entry matters. */
INLINE __u64 live_state(const struct rule *rule, const struct offender *o, __u64 state, __u64 now)
{
	if (!counts_now(rule, o))
		return 0;
	if (state & BANNED)
		return state > (BANNED | now) ? state : 0;
	return ticks_since(now / MILLISECOND, state, 32, 1000) < rule->ban.within_ms ? state : 0;
}

/* The place of the offender's own entry, or else of the one that matters least. A ban is never
 * given up. */
GLOBAL int find_offender(const struct rule *rule, const struct offender_set *set,
			 const struct offender *wanted, __u64 now)
{
	int found = OFFENDERS_PER_SET;
	__u64 least = BANNED;

	for (int i = 0; rule && set && wanted && i < OFFENDERS_PER_SET; i++) {
		const struct offender *o = &set->entries[i];
		__u64 state = live_state(rule, o, SHARED(o->state), now);

		if (is_same_offender(o, wanted))
			return i;
		if (state < least) {
			least = state;
			found = i;
		}
	}
	return found;
}

/* Counts a drop against its source. A strike that loses a race is not counted. */
GLOBAL int strike(const struct rule *rule, const struct limit *limit, const struct packet *p)
{
	struct cpu *cpu = this_cpu();
	struct offender wanted, *o;
	struct offender_set *set;
	__u64 place, seen, state;

	if (!rule || !limit || !p || !cpu)
		return 0;
	wanted = offender_of(limit, p);
	set = offenders_near(&rule->ban, &wanted);
	place = (__u32)find_offender(rule, set, &wanted, p->now);
	OPAQUE(place);
	if (!set || place >= OFFENDERS_PER_SET)
		return 0;
	o = &set->entries[place];
	seen = SHARED(o->state);
	if ((state = live_state(rule, o, seen, p->now)) & BANNED)
		return 0;
	if (!state || !is_same_offender(o, &wanted))
		state = (__u32)(p->now / MILLISECOND);
	state += ONE_STRIKE;
	if (state / ONE_STRIKE >= rule->ban.after)
		state = BANNED | (p->now + rule->ban.duration);
	if (__sync_val_compare_and_swap(&o->state, seen, state) != seen)
		return 0;
	o->address = wanted.address;
	o->bits = wanted.bits;
	o->ipv6 = wanted.ipv6;
	o->observed = !(rule->flags & RULE_ENFORCED);
	if (state & BANNED) {
		*last_ban_end(&rule->ban) = MAX(*last_ban_end(&rule->ban), state & ~BANNED);
		cpu->bans++;
	}
	return 0;
}
