/*
 * Truncated answers. A query that a shared bucket refuses is answered with its own question and the
 * TC bit, so a real client asks again over TCP at once, and a forged one does not. The answer is
 * the query's own frame, so it is never larger, and it is paid for from the budgets of cookies.
 */
#pragma once

#include <linux/udp.h>
#include "../parse/queries.h"
#include "cookies.h"

#define DNS_RESPONSE 0x8000
#define DNS_AUTHORITATIVE 0x0400
#define DNS_TRUNCATED 0x0200
#define DNS_ECHOED_FLAGS 0x0110 /* recursion desired, checking disabled */
#define TYPE_OPT 41
#define EDNS_SIZE 1232
#define EDNS_DNSSEC_OK 0x8000

struct opt {
	__u8 root;
	__be16 type;
	__be16 size;
	__be16 code_and_version;
	__be16 flags;
	__be16 length;
} __attribute__((packed));

INLINE bool is_shared_refusal(const struct verdict *v)
{
	const __u64 reasons = 1ULL << REASON_SUBNET | 1ULL << REASON_DESTINATION |
			      1ULL << REASON_DOMAIN | 1ULL << REASON_RULE | 1ULL << REASON_CAPACITY;

	return v->fate == FATE_DROP && reasons >> v->reason % 64 & 1;
}

/* Returns whether a query that its rule may truncate is to be answered. */
GLOBAL int grant_truncation(struct xdp_md *ctx, const struct packet *p, const struct verdict *v)
{
	return p && v && is_shared_refusal(v) && has_cookie_budget(p) &&
	       !(p->flags & IS_FIRST_FRAGMENT) && p->source_port && has_plain_ip(p) &&
	       is_answerable(ctx, p) && spend_cookie_budgets(p);
}

/* A query with EDNS must be answered with it. Its options are left out. */
INLINE bool answer_edns(struct query *q, __u64 at)
{
	struct opt *opt = (void *)&q->bytes[at];

	if (q->head.answers || q->head.authorities || !q->head.additionals ||
	    at + sizeof(*opt) > q->size || opt->root || opt->type != bpf_htons(TYPE_OPT))
		return false;
	opt->size = bpf_htons(EDNS_SIZE);
	opt->code_and_version = opt->length = 0;
	opt->flags &= bpf_htons(EDNS_DNSSEC_OK);
	return true;
}

/* Turns the copy of the query into the answer, with no checksum yet, and returns its size. */
INLINE __u64 make_truncated(struct query *q, const struct packet *p)
{
	__u64 size = q->question_end % 512;
	bool edns = answer_edns(q, size);

	size += edns * sizeof(struct opt);
	q->head.source_port = bpf_htons(p->port);
	q->head.port = bpf_htons(p->source_port);
	q->head.length = bpf_htons(size);
	q->head.checksum = q->head.answers = q->head.authorities = 0;
	q->head.additionals = bpf_htons(edns);
	/* glibc takes an empty answer that is not authoritative for a lame server's. */
	q->head.flags = (q->head.flags & bpf_htons(DNS_ECHOED_FLAGS)) |
			bpf_htons(DNS_RESPONSE | DNS_AUTHORITATIVE | DNS_TRUNCATED);
	*(__u32 *)&q->bytes[size] = 0; /* the checksum is taken over whole words */
	return size;
}

/* What is left of the query becomes Ethernet's padding. */
GLOBAL int send_truncated(struct xdp_md *ctx, const struct packet *p)
{
	struct query *q;
	__u64 size;
	long sum;

	if (!p || !(q = query_of(p)))
		return XDP_DROP;
	size = make_truncated(q, p);
	OPAQUE(size);
	if (size < NAME_AT || size > QUERY_REACH || (sum = address_answer(ctx, p, size)) < 0)
		return XDP_DROP;
	sum += (__u32)bpf_csum_diff(NULL, 0, (__be32 *)q->bytes, (size + 3) / 4 * 4, 0);
	q->head.checksum = checksum(sum) ?: 0xffff;
	return bpf_xdp_store_bytes(ctx, p->transport_at, q->bytes, size) ? XDP_DROP : XDP_TX;
}

/*
 * A source that has just sent a datagram to a port, and now has a connection to it, has proved its
 * address. Its next queries are thus of a kind that has not grown, and need no TCP.
 */
GLOBAL int prove_by_tcp(const struct generation *gen, struct packet *p)
{
	struct memory *m;

	if (!gen || !p || p->flags & IS_DRY || !has_answered_lately(p) ||
	    gen->memories.first == NO_TABLE)
		return 0;
	p->protocol = IPPROTO_UDP;
	if ((m = recent_sender(gen, p)))
		m->flags |= PROVEN;
	p->protocol = IPPROTO_TCP;
	return 0;
}
