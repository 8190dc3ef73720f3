/*
 * The growth of domains. A flood of random subdomains comes through real resolvers, so all that is
 * known of the sender is the same for its queries and for the real ones. The domain must then
 * outweigh the rest of the score, whose spread among resolvers is wide.
 *
 * So a domain's growth is taken as its lead over the growth of all other traffic, and a query's
 * score is divided by how far its domain is behind the leader. Where no domain leads, nothing
 * changes.
 */
#pragma once

#include "../parse/queries.h"
#include "growth.h"

#define LEAD_BY_CHANCE (DOUBLING / 2)

/*
 * Nothing says where a zone begins, so a query counts for its last two, three and four labels. Each
 * of those has two kinds, since a domain that shared its only one with a flood would share its
 * fate.
 */
#define EACH_DOMAIN(use, q, key)                                                             \
	_Pragma("unroll") for (__u64 depth = 2; depth <= RANKED_LABELS; depth++)             \
	{                                                                                    \
		__u64 hash = mix(suffix_of(q, depth) ^ (key));                               \
                                                                                             \
		use(BY_DOMAIN + (hash >> 32) % DOMAINS, BY_DOMAIN + (hash >> 48) % DOMAINS); \
		if (depth >= (q)->labels)                                                    \
			break;                                                               \
	}

INLINE __u64 type_kind(const struct query *q, __u64 key)
{
	return BY_QUERY_TYPE + hashed_kind(key, q->type);
}

/* What an update finds out about all domains together. */
struct survey {
	__u64 leader;
	__u64 in_calm;
	__u64 growth; /* of each, times its count in calm */
};

/*
 * The rest of the traffic is given a little of the whole. So where a domain is all that there is,
 * the rest has grown as much, and the domain has no lead.
 */
INLINE __u64 growth_of_rest(const struct generation *gen, const struct tally *all,
			    const struct tally *t, const struct update *u)
{
	__u64 lately = all->lately + (all->lately >> allowance_shift(BY_LENGTH));

	return growth_between(gen, all->in_calm - MIN(t->in_calm, all->in_calm),
			      lately - MIN(t->lately, lately), u, u->allowance);
}

/* Where several domains are flooded, the rest has grown too, but what was usual in calm has not. */
GLOBAL int update_domain(const struct generation *gen, struct service *s, const struct update *u,
			 struct survey *survey, __u64 kind)
{
	__u64 lead, others;
	struct tally *t;

	if (!gen || !s || !u || !survey || kind >= KINDS)
		return 0;
	t = &s->tallies[kind];
	lead = update_tally(gen, t, u);
	survey->in_calm += t->in_calm;
	if (lead) {
		survey->growth += t->in_calm * growth_between(gen, t->in_calm, t->lately, u, 1);
		others = growth_of_rest(gen, &s->total, t, u);
		others = MIN(others, s->usual_growth) + LEAD_BY_CHANCE;
		lead -= MIN(lead, others);
	}
	s->growth[kind] = lead;
	survey->leader = MAX(survey->leader, lead);
	return 0;
}

GLOBAL int update_query_kinds(const struct generation *gen, struct service *s, struct update *u,
			      __u64 allowance)
{
	struct survey survey = {};

	if (!gen || !s || !u)
		return 0;
	u->allowance = allowance;
#pragma nounroll
	for (__u64 first = BY_QUERY_TYPE; first < BY_DOMAIN; first += KINDS_AT_ONCE)
		update_kinds(gen, s, u, first);
	u->common = 0;
#pragma nounroll
	for (__u64 kind = BY_DOMAIN; kind < KINDS; kind++)
		update_domain(gen, s, u, &survey, kind);
	s->leader = survey.leader;
	s->usual_growth = survey.in_calm ? survey.growth / survey.in_calm : -1U;
	return 0;
}

/* Returns the score of a packet to the DNS port, given what it scores by its other kinds. */
GLOBAL int score_query(struct xdp_md *ctx, const struct generation *gen, struct packet *p,
		       __u32 regular)
{
	__u64 key = kind_key(), lead = 0, score, behind;
	const struct service *s;
	const struct query *q;

	if (!gen || !p)
		return 0;
	if (!(p->flags & IS_QUERY))
		read_query(ctx, gen, p);
	if (!(p->flags & IS_QUERY) || !(q = query_of(p)))
		return p->score;
	s = service_at(service_of(p));
#define LEAD(one, other) lead = MAX(lead, MIN(s->growth[one], s->growth[other]))
	EACH_DOMAIN(LEAD, q, key);
#undef LEAD
	score = p->score + (s->growth[type_kind(q, key)] >> (regular & 1));
	if ((behind = s->leader - MIN(lead, s->leader)))
		score = score * DOUBLING / (DOUBLING + behind);
	return score + (2 * lead >> (regular & 1));
}

GLOBAL int count_query(const struct packet *p, __u32 calm)
{
	__u64 key = kind_key(), packets;
	const struct query *q;
	struct service *s;

	if (!p || p->port != DNS_PORT || !(q = query_of(p)))
		return 0;
	s = service_at(service_of(p));
	s->has_queries = true;
	packets = stride_for(s, p);
	calm *= packets;
	add_to_tally(&s->tallies[type_kind(q, key)], packets, calm, 0);
#define ADD(one, other)                                   \
	add_to_tally(&s->tallies[one], packets, calm, 0); \
	add_to_tally(&s->tallies[other], packets, calm, 0)
	EACH_DOMAIN(ADD, q, key);
#undef ADD
	return 0;
}
