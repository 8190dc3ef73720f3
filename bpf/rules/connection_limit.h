/*
 * A rule's limit on the connections that one source may hold open.
 *
 * A source has so many numbered slots, each a word in a hashed line. A slot names an entry of
 * the table of connections, and is taken for as long as that entry is open. So no count is kept
 * that a missed close could leave too high. A connection takes its slot with the ACK that ends
 * its handshake, which a forged source cannot send.
 */
#pragma once

#include "../connections/belonging.h"
#include "../limits/bucket.h"
#include "rules.h"

enum slot_layout {
	SLOT_GROUP = 32, /* the verifier goes through two short loops, not one long one */
	MAX_SLOTS = SLOT_GROUP * SLOT_GROUP,
	SLOT_LINES = 16128,
	FULL_SOURCE_LINES = 256, /* these follow, with a word for each source that was just full */
};

#define FULL_NS_PER_SLOT 8000
#define UNANSWERED_SECONDS 130	  /* longer than the gaps between retransmissions */
#define SILENT_SECONDS (3 * 3600) /* longer than those between keepalives */

/* A slot is the top 36 bits of the flow's hash, 12 of its first sequence number, and a tag. */
INLINE __u64 slot_for(__u64 hash, const struct connection *c)
{
	return hash >> 28 << 28 | (c->awaited & 0xfff) << TAG_BITS;
}

INLINE struct connection *connection_in(__u64 slot)
{
	__u64 way = way_of(connection_tags_of(slot), connection_tag(slot));
	struct connection *c;

	OPAQUE(way);
	if (way >= SET_WAYS)
		return NULL;
	c = &connection_set_of(slot)->entries[way];
	return slot_for(slot, c) == (slot & ~TAG_MASK) ? c : NULL;
}

/*
 * A reset cuts the time that is left, and so looks like a long silence. A host that gives
 * up on a peer sends nothing, so only its silence tells.
 */
INLINE bool is_open(const struct connection *c, __u32 now)
{
	__u32 patience = c->flags & AWAITS_ANSWER ? UNANSWERED_SECONDS : SILENT_SECONDS;

	return c->state == OPEN && !(c->flags & FIN_RECEIVED) &&
	       c->expiry + patience > now + OPEN_SECONDS;
}

GLOBAL int is_taken(__u64 slot, __u32 now)
{
	const struct connection *c = connection_in(slot);

	return c && is_open(c, now);
}

/* Returns whether no other CPU was first. If the former holder wakes, it must find a new slot. */
GLOBAL int take_slot(__u64 *word, __u64 seen, __u64 slot)
{
	struct connection *former = connection_in(seen);

	if (!word || __sync_val_compare_and_swap(word, seen, slot) != seen)
		return false;
	if (former)
		former->flags &= ~HAS_SLOT;
	return true;
}

struct slot_search {
	struct hashed_table table;
	__u64 source; /* hashed */
	__u64 slot;   /* to be written; 0 only looks */
	__u32 most;
	__u32 start;
	__u32 now;
};

/* Whether the source's nth slot is free. In a line that is full of others', a connection goes
 * uncounted. */
GLOBAL int try_slot(const struct slot_search *s, __u32 n)
{
	__u64 hash, tag, index, seen;
	struct line *line;

	if (!s)
		return true;
	hash = mix(s->source + (s->start + n) % s->most);
	tag = tag_of(hash);
	if (!(line = hashed_line(&s->table, hash)))
		return true;
	index = index_of_tag(line, tag);
	OPAQUE(index);
	if (index < LINE_WORDS) {
		seen = SHARED(line->words[index]);
		if (seen == (s->slot | tag))
			return true;
		return !is_taken(seen, s->now) &&
		       (!s->slot || take_slot(&line->words[index], seen, s->slot | tag));
	}
#pragma unroll
	for (int i = 0; i < LINE_WORDS && s->slot; i++)
		if (!is_taken(seen = SHARED(line->words[i]), s->now))
			return take_slot(&line->words[i], seen, s->slot | tag);
	return true;
}

GLOBAL int try_slots(const struct slot_search *s, __u32 first)
{
#pragma nounroll
	for (__u32 n = 0; s && n < SLOT_GROUP && first + n < s->most; n++)
		if (try_slot(s, first + n))
			return true;
	return false;
}

/* Only a full source has all its slots read. If they are many, that verdict stands for a moment. */
INLINE bool find_slot(const struct slot_search *s, const struct packet *p)
{
	__u64 *full = NULL, tag = tag_of(s->source);

	if (s->most > SLOT_GROUP)
		full = word_at(s->table.first + SLOT_LINES,
			       (s->source >> 32) % (FULL_SOURCE_LINES * LINE_WORDS));
	if (full && (SHARED(*full) & TAG_MASK) == tag && p->now < SHARED(*full))
		return false;
#pragma nounroll
	for (__u32 first = 0; first < MAX_SLOTS && first < s->most; first += SLOT_GROUP)
		if (try_slots(s, first))
			return true;
	if (full && !(p->flags & IS_DRY))
		SHARED(*full) = ((p->now + s->most * FULL_NS_PER_SLOT) & ~TAG_MASK) | tag;
	return false;
}

/*
 * A policy may give SYNs a rule of their own. So a connection is under the rule of its SYN
 * or, if that sets no limit, under the rule of its other packets.
 */
GLOBAL int rule_of_connection(struct xdp_md *ctx, struct generation *gen, struct packet *p,
			      __u32 own)
{
	__u8 tcp_flags;
	__u32 other;

	if (!gen || !p || (p->flags & IS_SYN && rule_at(gen, own)->connections.most))
		return own;
	tcp_flags = p->tcp_flags;
	p->tcp_flags = p->flags & IS_SYN ? TCP_ACK : TCP_SYN;
	other = match_any_rule(ctx, gen, p);
	p->tcp_flags = tcp_flags;
	return rule_at(gen, other)->connections.most ? other : own;
}

/* Whether the packet may open a connection, or belongs to one that has not been counted. */
GLOBAL int wants_slot(const struct packet *p)
{
	struct connection *c;

	if (!p || !(p->flags & IS_TCP) || p->tcp_flags & TCP_RST)
		return false;
	if (p->flags & IS_SYN)
		return true;
	if (!(c = find_connection(flow_hash(p))))
		return false;
	if (c->state == ANSWERING) {
		finish_handshake(c, p); /* however late, since the listener may still take it */
		return true;
	}
	if (c->flags & AWAITS_ANSWER && !(p->flags & IS_DRY))
		c->flags &= ~AWAITS_ANSWER;
	return !(c->flags & (HAS_SLOT | OPENED_HERE)) && is_open(c, seconds(p));
}

/* Every other packet of a connection has spent credit. */
INLINE bool has_just_opened(const struct connection *c, const struct packet *p)
{
	return c->credit == FULL_CREDIT && c->awaited == (__u16)bpf_ntohl(p->acknowledged);
}

/* The peer's next try ends the handshake anew. */
INLINE void undo_handshake(struct connection *c, const struct packet *p)
{
	c->state = ANSWERING;
	c->acknowledged = bpf_ntohl(p->acknowledged) >> 16;
	c->expiry = seconds(p) + ASKING_SECONDS;
}

/*
 * Returns whether a packet that wants a slot is dropped. The end of a handshake may be, or a source
 * could send many SYNs at once. A connection that is older than the limit is counted but never cut.
 */
GLOBAL int lacks_slot(const struct rule *rule, const struct packet *p, struct verdict *v)
{
	struct connection *c = NULL;
	struct slot_search s;
	__u64 hash;

	if (!rule || !p || !v)
		return false;
	hash = flow_hash(p);
	s = (struct slot_search){ .table = rule->connections.table,
				  .source = mix(source_of(p) ^ rule->connections.table.seed),
				  .most = rule->connections.most,
				  .start = hash >> 40,
				  .now = seconds(p) };
	if (!(p->flags & (IS_SYN | IS_DRY)) && (c = find_connection(hash)) && c->state != OPEN)
		c = NULL;
	if (c)
		s.slot = slot_for(hash, c);
	if (!s.most || find_slot(&s, p)) {
		if (c)
			c->flags |= HAS_SLOT;
		return false;
	}
	if (c ? !has_just_opened(c, p) : p->flags & IS_ESTABLISHED)
		return false;
	if (rule->flags & RULE_ENFORCED || v->fate == FATE_PASS)
		v->row = rule->within.row;
	if (!refuse(v, REASON_CONNECTIONS, rule->flags & RULE_ENFORCED))
		return false;
	if (c)
		undo_handshake(c, p);
	return true;
}

INLINE bool exceeds_connections(struct xdp_md *ctx, struct generation *gen, struct packet *p,
				struct verdict *v)
{
	return wants_slot(p) &&
	       lacks_slot(rule_at(gen, (__u32)rule_of_connection(ctx, gen, p, v->rule)), p, v);
}
