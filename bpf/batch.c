//go:build ignore

/*
 * Runs the XDP program on many trials in one system call, which would otherwise cost
 * several times what the program does. This is never attached, and judges nothing itself.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum {
	BATCH_SLOTS = 32, /* the kernel allows a run no more tail calls */
	SLOT_FRAME = 3072,
};

struct metadata {
	__u64 words[3]; /* struct trial */
};

struct slot {
	__u32 length; /* of the frame; 0 ends the batch */
	__u32 action;
	struct metadata metadata;
	__u8 frame[SLOT_FRAME];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, BATCH_SLOTS);
	__type(key, __u32);
	__type(value, struct slot);
} slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} judge SEC(".maps");

/* A tail call ends only the function that makes it, so this returns the action. */
__noinline int call_judge(struct xdp_md *ctx)
{
	int action = XDP_ABORTED;

	bpf_tail_call_static(ctx, &judge, 0);
	barrier_var(action); /* or the compiler would tell the caller that it is always this */
	return action;
}

static __always_inline struct metadata *metadata_of(struct xdp_md *ctx)
{
	struct metadata *metadata = (void *)(long)ctx->data_meta;

	return (void *)(metadata + 1) > (void *)(long)ctx->data ? NULL : metadata;
}

/* Makes the packet that of a slot, and brings back what the program made of it. */
static __always_inline int run_slot(struct xdp_md *ctx, struct slot *slot)
{
	__u64 length = slot->length;
	struct metadata *metadata;

	barrier_var(length);
	if (length > SLOT_FRAME)
		return -1;
	barrier_var(length); /* so that the verifier sees both bounds */
	if (length < ETH_HLEN || bpf_xdp_adjust_tail(ctx, length - bpf_xdp_get_buff_len(ctx)) ||
	    bpf_xdp_store_bytes(ctx, 0, slot->frame, length) || !(metadata = metadata_of(ctx)))
		return -1;
	*metadata = slot->metadata;
	slot->action = call_judge(ctx);
	if (slot->action == XDP_ABORTED || !(metadata = metadata_of(ctx)))
		return -1;
	slot->metadata = *metadata;
	return slot->action == XDP_TX ? bpf_xdp_load_bytes(ctx, 0, slot->frame, length) : 0;
}

/* Returns how many slots were run. */
SEC("xdp.frags")
int xdplimit_batch(struct xdp_md *ctx)
{
#pragma unroll /* Linux 6.1 takes the loop for an endless one */
	for (__u32 i = 0; i < BATCH_SLOTS; i++) {
		__u32 key = i;
		struct slot *slot = bpf_map_lookup_elem(&slots, &key);

		if (!slot || run_slot(ctx, slot))
			return i;
	}
	return BATCH_SLOTS;
}
