/*
 * Signatures: what a flood's packets have in common, as the agent has found. A
 * match only lowers a rank. They lapse by themselves, so a dead agent does no harm.
 */
#pragma once

#include "generation.h"

enum signature_layout {
	MAX_SIGNATURES = 8,
	SIGNATURE_TEXT_BYTES = 8192,
};

/* The conditions that are no fields. */
struct signature {
	struct pattern payload;
	struct prefix to;
	__u64 has_to;
};

struct signatures {
	__u64 until;
	__u64 intricate; /* a bit for each that has such conditions */
	struct signature each[MAX_SIGNATURES];
	__u8 accepting[FIELD_ENTRIES];	 /* a bit for each that accepts this value of this field */
	__u8 text[SIGNATURE_TEXT_BYTES]; /* the same in JSON; only user space reads it */
};

DIRECT_MAP(signatures, struct signatures)

GLOBAL int meets_rest_of_signature(struct xdp_md *ctx, const struct packet *p, __u32 candidates)
{
#pragma unroll
	for (int i = 0; p && i < MAX_SIGNATURES; i++) {
		const struct signature *s = &signatures()->each[i];

		if (candidates >> i & 1 &&
		    (!s->has_to || covers(&s->to, &p->to, p->flags & IS_IPV6)) &&
		    (!s->payload.size || has_pattern(ctx, p, &s->payload)))
			return true;
	}
	return false;
}

INLINE bool signatures_hold(__u64 now)
{
	return now < SHARED(signatures()->until);
}

INLINE bool matches_signature(struct xdp_md *ctx, const struct packet *p)
{
	const struct signatures *all = signatures();
	__u32 candidates = 0xff;

#define NARROW(entry) candidates &= all->accepting[entry]
	EACH_SMALL_FIELD(NARROW, p);
	EACH_PORT_FIELD(NARROW, p);
	EACH_RARE_FIELD(NARROW, p);
#undef NARROW
	return candidates & ~all->intricate ||
	       (candidates && meets_rest_of_signature(ctx, p, candidates));
}
