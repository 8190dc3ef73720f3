/*
 * Reads the question of a DNS query. A sound query is a UDP datagram that is no response, has the
 * standard opcode, and holds one whole question whose name has no compression pointer.
 *
 * A name is known by the hashes of its suffixes, in lower case. They need no key: a sender who
 * makes one name pass for another gains no more than by asking for that other.
 */
#pragma once

#include "../common/generation.h"

enum query_layout {
	DNS_PORT = 53,
	UDP_HEADER = 8,
	DNS_HEADER = 12,
	LONGEST_LABEL = 63,
	LONGEST_NAME = 255,
	MAX_LABELS = 127,
	TYPE_AND_CLASS = 4,
	EMPTY_OPT = 11, /* the record of EDNS, with no options */
	RANKED_LABELS = 4,
	NAME_SET_BITS = 20, /* see named_rules */
};

#define NAME_AT (UDP_HEADER + DNS_HEADER)
#define QUERY_REACH (NAME_AT + LONGEST_NAME + TYPE_AND_CLASS + EMPTY_OPT)

struct query_head {
	__be16 source_port;
	__be16 port;
	__be16 length;
	__sum16 checksum;
	__be16 id;
	__be16 flags;
	__be16 questions;
	__be16 answers;
	__be16 authorities;
	__be16 additionals;
};

/* It is valid while its packet is marked IS_QUERY. The arrays are large enough for any masked
 * index. */
struct query {
	struct rule_set rules; /* that its name and type leave */
	__u16 type;
	__u16 labels;
	__u16 question_end; /* from the start of the UDP header, like size */
	__u16 size;	    /* of what was copied */
	__u64 suffixes[MAX_LABELS +
		       1]; /* by their number of labels, up to the generation's depth */
	__u64 label_hashes[MAX_LABELS + 1];
	union {
		struct query_head head;
		__u8 bytes[512 + 128];
	};
};

/* A trial has a place of its own, since a real packet can interrupt it on Linux 6.1. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, struct query);
} queries SEC(".maps");

INLINE struct query *query_of(const struct packet *p)
{
	__u32 key = (p->flags & IS_TRIAL) / IS_TRIAL;

	return bpf_map_lookup_elem(&queries, &key);
}

/* Takes the header's flags and its count of questions. */
INLINE bool is_query_header(const void *flags)
{
	return (*(const __be32 *)flags & bpf_htonl(0xf800ffff)) == bpf_htonl(1);
}

/* A quick test that spares other traffic a call. It never misses a query. */
INLINE bool may_be_query(const struct xdp_md *ctx, const struct packet *p)
{
	void *data = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end;
	void *flags =
		data + (p->transport_at & 0x7fff) + __builtin_offsetof(struct query_head, flags);

	if (flags + sizeof(__be32) > end)
		return p->length > end - data;
	return is_query_header(flags);
}

/* Returns whether the first buffer held it all. That spares a call which costs more than the copy.
 */
INLINE bool copy_words(const struct xdp_md *ctx, const struct packet *p, __u8 *to, __u64 size)
{
	void *end = (void *)(long)ctx->data_end;
	void *from = (void *)(long)ctx->data + (p->transport_at & 0x7fff);
	__u64 last = size - sizeof(__u64);
	void *tail = from + last;

	OPAQUE(tail);
	if (UNLIKELY(tail + sizeof(__u64) > end))
		return false;
	*(__u64 *)&to[last] = *(__u64 *)tail;
#pragma nounroll
	for (__u64 at = 0; at < QUERY_REACH; at += sizeof(__u64)) {
		void *word = from + at;

		OPAQUE(word);
		if (word + sizeof(__u64) > end || word >= tail)
			break;
		*(__u64 *)&to[at] = *(__u64 *)word;
	}
	return true;
}

/* Copies as much of the datagram as a question can fill, and returns how much that was. */
INLINE __u64 copy_query(struct xdp_md *ctx, const struct packet *p, struct query *q)
{
	long size = transport_size(p);
	__u64 claimed;

	/* A trial's frame may be only the start of a longer one. */
	if (UNLIKELY(p->flags & IS_TRIAL))
		size = MIN(size, (long)bpf_xdp_get_buff_len(ctx) - p->transport_at);
	size = MIN(size, QUERY_REACH);
	OPAQUE(size);
	if (size <= NAME_AT || size > QUERY_REACH ||
	    (!copy_words(ctx, p, q->bytes, size) &&
	     bpf_xdp_load_bytes(ctx, p->transport_at, q->bytes, size)))
		return 0;
	claimed = bpf_ntohs(q->head.length);
	if ((long)claimed > transport_size(p) && !(p->flags & IS_FIRST_FRAGMENT))
		return 0;
	return MIN((__u64)size, claimed);
}

/* Eight letters at once. The top bit of each sum says whether its byte has reached a bound. */
INLINE __u64 in_lower_case(__u64 word)
{
	const __u64 each = 0x0101010101010101;
	__u64 low = word & 0x7f * each;
	__u64 upper = ((low + (0x80 - 'A') * each) ^ (low + (0x7f - 'Z') * each)) & ~word;

	return word | (upper & 0x80 * each) >> 2;
}

/* The size counts the label's length byte, which is hashed too. */
INLINE __u64 hash_label(const __u8 *label, __u64 size)
{
	const __u64 *words = (const void *)label;
	__u64 hash = 0, word = words[0];

	OPAQUE(size); /* or the compiler would drop the bound that Linux 6.1 needs */
#pragma nounroll
	for (__u64 i = 1; i < (LONGEST_LABEL + 1) / 8 && 8 * i < size; i++) {
		hash = mix(hash + in_lower_case(word));
		word = words[i];
	}
	return hash + in_lower_case(word & -1ULL >> (-size % 8 * 8));
}

/* Returns where the name ends, or 0 if it is not sound. What lies beyond the copy may be read. */
INLINE __u64 hash_labels(struct query *q)
{
	__u64 at = NAME_AT;

#pragma nounroll
	for (__u64 n = 0; n <= MAX_LABELS; n++) {
		const __u8 *label = &q->bytes[at % 512];
		__u64 size = *label + 1;

		at += size;
		OPAQUE(at);
		if (size == 1) {
			q->labels = n;
			return at <= NAME_AT + LONGEST_NAME ? at : 0;
		}
		if (size > LONGEST_LABEL + 1 || at >= NAME_AT + LONGEST_NAME)
			return 0;
		q->label_hashes[n] = hash_label(label, size);
	}
	return 0;
}

/* The hash of a query's last labels, or of its whole name if that has fewer. */
INLINE __u64 suffix_of(const struct query *q, __u64 labels)
{
	labels = MIN(labels, q->labels);
	OPAQUE(labels);
	return q->suffixes[labels % (MAX_LABELS + 1)];
}

/*
 * Looks a suffix up in the table of all the names that rules have. A word there is a tag above the
 * number of a set of rules, which has the rules of that name and of the names above it. The sets
 * follow the table's lines. Returns that number, or 0.
 */
INLINE __u64 named_rules(const struct hashed_table *names, __u64 suffix)
{
	__u64 hash = mix(suffix ^ names->seed), tag = hash << NAME_SET_BITS;
	const struct line *line = hashed_line(names, hash);

	if (UNLIKELY(!line))
		return 0;
#pragma unroll
	for (int i = 0; i < LINE_WORDS; i++) {
		if (!line->words[i])
			break;
		if (!((line->words[i] ^ tag) >> NAME_SET_BITS))
			return line->words[i] ^ tag;
	}
	return 0;
}

/* Hashes the suffixes that the policy or the ranking needs, and finds the rules that the query
 * leaves. */
INLINE void match_query(const struct generation *gen, struct query *q)
{
	const struct rule_set *by_type, *by_name = NULL;
	__u64 suffix = 0, set = 0;

#pragma nounroll
	for (__u64 depth = 0; depth <= MAX_LABELS; depth++) {
		q->suffixes[depth] = suffix;
		if (gen->name_depths[depth])
			set = named_rules(&gen->names, suffix) ?: set;
		if (depth >= q->labels || depth >= gen->query_depth)
			break;
		suffix = mix(suffix ^ q->label_hashes[(q->labels - depth - 1) % (MAX_LABELS + 1)]);
		OPAQUE(set);
	}
	if (!set || !(by_name = line_at(gen->names.first + gen->names.places, set - 1)))
		by_name = &gen->if_unnamed;
	by_type = &gen->rule_sets[gen->classes[AT_QUERY_TYPE + q->type] % MAX_CLASSES];
#pragma unroll
	for (int w = 0; w < RULE_SET_WORDS; w++)
		q->rules.words[w] = by_name->words[w] & by_type->words[w];
}

/* Marks the packet IS_QUERY, if it is a sound one. */
GLOBAL int read_query(struct xdp_md *ctx, const struct generation *gen, struct packet *p)
{
	__u64 size, end;
	struct query *q;

	if (!gen || !p || p->protocol != IPPROTO_UDP || !(p->flags & HAS_PORTS) ||
	    !(q = query_of(p)) || !(size = copy_query(ctx, p, q)) ||
	    !is_query_header(&q->head.flags))
		return 0;
	q->size = size;
	if (!(end = hash_labels(q)) || end + TYPE_AND_CLASS > SHARED(q->size))
		return 0;
	q->question_end = end + TYPE_AND_CLASS;
	q->type = bpf_ntohs(*(const __be16 *)&q->bytes[end % 512]);
	p->flags |= IS_QUERY;
	asm volatile("" ::: "memory"); /* so that the verifier forgets how many labels there were */
	match_query(gen, q);
	return 0;
}

/* The rules that DNS conditions leave to a packet. */
INLINE const struct rule_set *rules_by_query(const struct generation *gen, const struct packet *p)
{
	const struct query *q;

	return p->flags & IS_QUERY && (q = query_of(p)) ? &q->rules : &gen->if_no_query;
}

/*
 * Notes which bucket of a limit per domain is the packet's, and returns whether the limit applies.
 * Datagrams that are no query share one, so that none gets round the limit.
 */
GLOBAL int pick_domain(struct packet *p, __u32 labels)
{
	const struct query *q;

	if (!p || p->protocol != IPPROTO_UDP)
		return false;
	p->domain = p->flags & IS_QUERY && (q = query_of(p)) ? suffix_of(q, labels) : -1ULL;
	return true;
}
