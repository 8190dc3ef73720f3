/*
 * Finds the first rule that matches. Each fact about a packet gives the set of
 * rules that it can still match, so the cost does not grow with their number.
 */
#pragma once

#include "lists.h"

/* Times a single bit, this has different top six bits for each. The generation has the table. */
enum bit_hash {
	DE_BRUIJN = 0x03f79d71b4cb0a89,
};

INLINE const struct rule_set *rules_accepting(const struct generation *gen, __u64 entry)
{
	return &gen->rule_sets[gen->classes[entry] % MAX_CLASSES];
}

INLINE void narrow(struct rule_set *set, const struct rule_set *to)
{
	for (int i = 0; i < RULE_SET_WORDS; i++)
		set->words[i] &= to->words[i];
}

INLINE void narrow_by_list(struct rule_set *set, const struct rule_set *unlisted,
			   const struct listing *listing)
{
	if (!listing) {
		narrow(set, unlisted);
		return;
	}
	for (int i = 0; i < RULE_SET_WORDS; i++)
		set->words[i] &= unlisted->words[i] | listing->rules.words[i];
}

/* Takes the first rule out of the set. Returns its index if it matches, and else -1. */
GLOBAL int try_first_rule(struct xdp_md *ctx, struct generation *gen, const struct packet *p,
			  struct rule_set *set)
{
	const struct rule *rule;
	__u64 index;

	if (!gen || !p || !set)
		return MAX_RULES;
	index = gen->rule_count;
#pragma unroll
	for (int i = 0; i < RULE_SET_WORDS; i++) {
		if (set->words[i]) {
			index = i * 64 + lowest_bit(set->words[i]);
			set->words[i] &= set->words[i] - 1;
			break;
		}
	}
	rule = rule_at(gen, index);
	if (p->now >= rule->until || (rule->payload.size && !has_pattern(ctx, p, &rule->payload)))
		return -1;
	return index;
}

GLOBAL int first_match(struct xdp_md *ctx, struct generation *gen, const struct packet *p,
		       struct rule_set *set)
{
#pragma nounroll
	for (int tries = 0; tries <= MAX_RULES; tries++) {
		int index = try_first_rule(ctx, gen, p, set);

		if (index >= 0)
			return index;
	}
	return 0;
}

GLOBAL int match_any_rule(struct xdp_md *ctx, struct generation *gen, const struct packet *p,
			  __u32 source_listing)
{
	struct rule_set set = { { -1ULL, -1ULL, -1ULL, -1ULL } };

	if (!gen || !p)
		return 0;
#define NARROW(entry) narrow(&set, rules_accepting(gen, entry))
	EACH_COMMON_FIELD(NARROW, p);
	EACH_RARE_FIELD(NARROW, p);
#undef NARROW
	narrow_by_list(&set, &gen->if_unlisted_source, listing_at(&gen->sources, source_listing));
	if (gen->destinations.table != NO_TABLE) {
		__u32 listing = look_up(&gen->destinations, &p->to, p->flags & IS_IPV6);

		narrow_by_list(&set, &gen->if_unlisted_destination,
			       listing_at(&gen->destinations, listing));
	}
	return first_match(ctx, gen, p, &set);
}

/* The same in one word, for up to 63 rules with common conditions. The next bit is always set. */
INLINE __u32 match_rule(struct xdp_md *ctx, struct generation *gen, const struct packet *p,
			__u32 source_listing)
{
	__u64 set = gen->if_unlisted_source.words[0];
	const struct listing *listing;

	if (UNLIKELY(gen->features & USES_RARE_CONDITIONS))
		return match_any_rule(ctx, gen, p, source_listing);
	if (UNLIKELY(listing = listing_at(&gen->sources, source_listing)))
		set |= listing->rules.words[0];
#define NARROW(entry) set &= rules_accepting(gen, entry)->words[0]
	EACH_COMMON_FIELD(NARROW, p);
#undef NARROW
	return gen->bit_numbers[(set & -set) * DE_BRUIJN >> 58];
}
