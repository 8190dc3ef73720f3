/*
 * A trial runs the very program that is attached on a made-up packet, through
 * BPF_PROG_TEST_RUN. It goes in the packet's metadata, which no sender can
 * fill: it brings the time and length, and takes back the verdict.
 */
#pragma once

#include "packet.h"

/* Tells a trial from metadata that an XDP program on another device left. */
enum trial_magic {
	TRIAL_MAGIC = 0x786c
};

/* 32 bytes, the most that metadata may be. */
struct trial {
	__u64 now;
	__u32 length;
	__u16 magic;
	__u16 flags; /* IS_DRY, IS_REPLAYED */
	struct verdict verdict;
};

INLINE bool has_metadata(struct xdp_md *ctx)
{
	return (void *)(long)ctx->data_meta < (void *)(long)ctx->data;
}

INLINE struct trial *trial_of(struct xdp_md *ctx)
{
	struct trial *trial = (void *)(long)ctx->data_meta;

	if (LIKELY((void *)(trial + 1) > (void *)(long)ctx->data) || trial->magic != TRIAL_MAGIC)
		return NULL;
	return trial;
}

INLINE void begin_trial(const struct trial *trial, struct packet *p)
{
	p->now = trial->now;
	p->length = trial->length;
	p->flags = IS_TRIAL | (trial->flags & (IS_DRY | IS_REPLAYED));
}

INLINE void end_trial(struct xdp_md *ctx, const struct packet *p, const struct verdict *v)
{
	struct trial *trial = trial_of(ctx);

	if (trial) {
		trial->verdict = *v;
		trial->verdict.tier = p->tier;
	}
}
