/*
 * Finds the first rule that matches. Each fact about a packet gives the set of
 * rules that it can still match, so no rule is tried in turn.
 */
#pragma once

#include "../common/cpu.h"
#include "../finish/truncation.h"
#include "../screen/lists.h"

/*
 * A de Bruijn sequence: multiplied by any single bit, it gives different top six bits. A
 * table in the generation turns those into the number of the bit.
 */
enum bit_hash {
	DE_BRUIJN = 0x03f79d71b4cb0a89,
};

INLINE __u64 class_of(const struct generation *gen, __u64 entry)
{
	return gen->classes[entry] % MAX_CLASSES;
}

INLINE __u64 first_of(const struct generation *gen, __u64 word)
{
	return gen->bit_numbers[(word & -word) * DE_BRUIJN >> 58];
}

/* Returns the first of a word's rules that has not ended and has its payload, or else -1. */
GLOBAL int first_that_holds(struct xdp_md *ctx, struct generation *gen, const struct packet *p,
			    __u64 word, __u32 base)
{
	if (!gen || !p)
		return -1;
#pragma nounroll
	for (int i = 0; i < 64 && word; i++, word &= word - 1) {
		__u32 index = base + first_of(gen, word);
		const struct rule *rule = rule_at(gen, index);

		if (p->now < rule->until &&
		    (!rule->payload.size || has_pattern(ctx, p, &rule->payload)))
			return index;
	}
	return -1;
}

/* What the tables say about a packet. The sets stay empty for an unlisted address. */
struct facts {
	__u16 classes[FIELDS];
	struct rule_set by_source;
	struct rule_set by_destination;
};

GLOBAL int gather_facts(const struct generation *gen, const struct packet *p, struct facts *f)
{
	const struct listing *listing;
	__u16 *next;

	if (!gen || !p || !f)
		return 0;
	next = f->classes;
#define NOTE(entry) *next++ = class_of(gen, entry)
	EACH_SMALL_FIELD(NOTE, p);
	EACH_PORT_FIELD(NOTE, p);
	EACH_RARE_FIELD(NOTE, p);
#undef NOTE
	if ((listing = listing_at(&gen->sources, p->listing)))
		f->by_source = listing->rules;
	if (gen->destinations.table != NO_TABLE &&
	    (listing = listing_at(&gen->destinations,
				  look_up(&gen->destinations, &p->to, p->flags & IS_IPV6))))
		f->by_destination = listing->rules;
	return 0;
}

GLOBAL int match_any_rule(struct xdp_md *ctx, struct generation *gen, const struct packet *p)
{
	const struct rule_set *by_query;
	struct facts f = {};

	if (!gen || !p)
		return 0;
	gather_facts(gen, p, &f);
	by_query = rules_by_query(gen, p);
#pragma unroll
	for (int w = 0; w < RULE_SET_WORDS; w++) {
		__u64 word = (gen->if_unlisted_source.words[w] | f.by_source.words[w]) &
			     (gen->if_unlisted_destination.words[w] | f.by_destination.words[w]) &
			     by_query->words[w];
		int index;

#pragma unroll
		for (int i = 0; i < FIELDS; i++)
			word &= gen->rule_sets[SHARED(f.classes[i]) % MAX_CLASSES].words[w];
		if (word && (index = first_that_holds(ctx, gen, p, word, 64 * w)) >= 0)
			return index;
	}
	return gen->rule_count;
}

/* A word of the rules that the common conditions leave. */
INLINE __u64 likely_rules(const struct generation *gen, const struct packet *p, int w)
{
	const struct listing *listing = listing_at(&gen->sources, p->listing);
	__u64 word = gen->if_unlisted_source.words[w] | (listing ? listing->rules.words[w] : 0);

#define NARROW(entry) word &= gen->small_words[w][entry]
	EACH_SMALL_FIELD(NARROW, p);
#undef NARROW
#define NARROW(entry) word &= gen->rule_sets[class_of(gen, entry)].words[w]
	EACH_PORT_FIELD(NARROW, p);
#undef NARROW
	return word;
}

/* For a packet that has no likely rule among the first 64. */
GLOBAL int later_likely_rule(const struct generation *gen, const struct packet *p)
{
	if (!gen || !p)
		return 0;
#pragma unroll
	for (int w = 1; w < RULE_SET_WORDS; w++) {
		__u64 word = likely_rules(gen, p, w);

		if (word)
			return 64 * w + first_of(gen, word);
	}
	return gen->rule_count;
}

/* For a packet whose first likely rule needs more than the common conditions. */
INLINE struct rule *match_closely(struct xdp_md *ctx, struct generation *gen, struct packet *p,
				  struct rule *rule, __u64 likely)
{
	if (gen->features & USES_DNS) {
		if (UNLIKELY(may_be_query(ctx, p)))
			read_query(ctx, gen, p);
		likely &= rules_by_query(gen, p)->words[0];
		rule = rule_at(gen, first_of(gen, likely));
	}
	if (!likely || rule->flags & RULE_IS_PICKY)
		rule = rule_at(gen, (__u32)match_any_rule(ctx, gen, p));
	if (UNLIKELY(p->flags & IS_ESTABLISHED) && rule->flags & RULE_PROVES)
		prove_by_tcp(gen, p);
	if (p->flags & IS_QUERY && rule->flags & RULE_TRUNCATES)
		p->flags |= MAY_TRUNCATE;
	return rule;
}

/* Usually the first of the likely rules is the match. A picky rule needs the full search. */
INLINE struct rule *match_rule(struct xdp_md *ctx, struct generation *gen, struct packet *p)
{
	struct rule *rule = &gen->rules[0];
	__u64 likely = 1;

	if (gen->features & USES_CONDITIONS) {
		likely = likely_rules(gen, p, 0);
		rule = LIKELY(likely) ? &gen->rules[first_of(gen, likely)]
				      : rule_at(gen, (__u32)later_likely_rule(gen, p));
	}
	OPAQUE(rule);
	if (UNLIKELY(rule->flags & (RULE_IS_PICKY | RULE_READS_DNS)))
		return match_closely(ctx, gen, p, rule, likely);
	return rule;
}
