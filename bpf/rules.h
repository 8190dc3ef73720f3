/*
 * Finds the first rule that matches. Each fact about a packet gives the set of
 * rules that it can still match, so the cost does not grow with their number.
 */
#pragma once

#include "lists.h"

INLINE void narrow(struct rule_set *set, const struct rule_set *to)
{
	for (int i = 0; i < RULE_SET_WORDS; i++)
		set->words[i] &= to->words[i];
}

/* A port table is the set of rules for every port, two to a line. */
INLINE void narrow_by_port(struct rule_set *set, __u32 slot, __u16 port)
{
	struct rule_set *pair = slot == NO_TABLE ? NULL : line_at(slot, port / 2);

	if (pair)
		narrow(set, &pair[port % 2]);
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

INLINE __u32 match_rule(const struct generation *gen, const struct packet *p, __u32 source_listing)
{
	struct rule_set set;
	__u32 listing;

	set = gen->if_protocol[p->protocol];
	if (!(p->flags & IS_SYN))
		narrow(&set, &gen->if_not_syn);
	if (p->flags & HAS_PORTS) {
		narrow_by_port(&set, gen->port_table, p->port);
		narrow_by_port(&set, gen->source_port_table, p->source_port);
	} else {
		narrow(&set, &gen->if_no_ports);
	}
	narrow_by_list(&set, &gen->if_unlisted_source, listing_at(&gen->sources, source_listing));
	if (gen->destinations.slot != NO_TABLE) {
		listing = look_up(&gen->destinations, &p->to, p->flags & IS_IPV6);
		narrow_by_list(&set, &gen->if_unlisted_destination,
			       listing_at(&gen->destinations, listing));
	}

	for (int i = 0; i < RULE_SET_WORDS; i++)
		if (set.words[i])
			return i * 64 + lowest_bit(set.words[i]);
	return gen->rule_count;
}
