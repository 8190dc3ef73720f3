/*
 * A trial runs the very program that is attached on a made-up packet, through
 * BPF_PROG_TEST_RUN. It goes in the packet's metadata, which no sender can
 * fill: it brings the time and length, and takes back the verdict.
 */
#pragma once

#include "generation.h"

enum trial_layout {
	TRIAL_MAGIC = 0x786c, /* tells a trial from what another XDP program left */
};

/* Metadata may be 32 bytes at most. */
struct trial {
	__u64 time; /* the packet's on the way in, and its delay on the way out */
	__u32 length;
	__u16 magic;
	__u8 flags; /* IS_DRY, IS_REPLAYED */
	__u8 rank;
	struct verdict verdict;
};

INLINE struct trial *trial_of(struct xdp_md *ctx)
{
	struct trial *trial = (void *)(long)ctx->data_meta;

	if (LIKELY((void *)(trial + 1) > (void *)(long)ctx->data) || trial->magic != TRIAL_MAGIC)
		return NULL;
	return trial;
}

/* Returns the packet's first flags. */
INLINE __u32 begin_trial(const struct trial *trial, struct packet *p)
{
	p->now = trial->time;
	return IS_TRIAL | (trial->flags & (IS_DRY | IS_REPLAYED));
}

INLINE void end_trial(struct xdp_md *ctx, const struct packet *p, const struct verdict *v)
{
	struct trial *trial = trial_of(ctx);

	if (trial) {
		trial->verdict = *v;
		trial->rank = shown_rank(p);
		trial->time = p->flags & MUST_QUEUE ? p->delay : 0;
	}
}
