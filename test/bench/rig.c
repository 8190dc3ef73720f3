//go:build ignore

/* What the benchmarks run beside the shipped program. */

#include <linux/if_ether.h>
#include <linux/ip.h>
#include "../../bpf/common/base.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* One CPU's part in a run. */
struct run {
	__u64 random;
	__u64 source_mask;
	__u64 packets; /* that are timed, after those that lead in */
	__u64 left;
	__u64 started;
	__u64 ended;
	__u64 source_at; /* the four bytes that vary */
	__u64 length;
	__u8 frame[128];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct run);
} runs SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} subject SEC(".maps");

/*
 * Gives the packet a random one of the run's sources and hands it to the
 * subject. It times the run itself, which leaves out the system call's 20 ms.
 * A subject that answers a packet swaps its MAC addresses, and it is then put back.
 */
SEC("xdp.frags")
int driver(struct xdp_md *ctx)
{
	void *data = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end;
	__u32 key = 0, *source;
	struct run *run = bpf_map_lookup_elem(&runs, &key);

	if (!run || data + sizeof(struct ethhdr) > end)
		return XDP_ABORTED;
	if (UNLIKELY(*(__u8 *)data != run->frame[0])) {
		bpf_xdp_store_bytes(ctx, 0, run->frame, (run->length - 1) % sizeof(run->frame) + 1);
		data = (void *)(long)ctx->data;
		end = (void *)(long)ctx->data_end;
	}
	source = data + run->source_at % 64;
	if ((void *)(source + 1) > end)
		return XDP_ABORTED;
	if (UNLIKELY(run->left == run->packets))
		run->started = bpf_ktime_get_ns();
	if (UNLIKELY(run->left-- == 0))
		run->ended = bpf_ktime_get_ns();

	run->random = run->random * 6364136223846793005 + 1;
	*source = ((run->random >> 32 & run->source_mask) + 1) * 0x9e3779b1;
	bpf_tail_call_static(ctx, &subject, 0);
	return XDP_ABORTED;
}

SEC("xdp.frags")
int empty(void)
{
	return XDP_PASS;
}

/* The usual design, at its cheapest: IPv4 only, no lock, no counters. */

#define NS_PER_TOKEN MILLISECOND
#define BURST_NS SECOND

struct lru_bucket {
	__u64 credit; /* in nanoseconds */
	__u64 last;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 20);
	__type(key, __u32);
	__type(value, struct lru_bucket);
} lru_buckets SEC(".maps");

SEC("xdp.frags")
int lru(struct xdp_md *ctx)
{
	struct ethhdr *eth = (void *)(long)ctx->data;
	struct iphdr *ip = (void *)(eth + 1);
	struct lru_bucket *b, fresh;
	__u64 now, credit;
	__u32 source;

	if ((void *)(ip + 1) > (void *)(long)ctx->data_end || eth->h_proto != bpf_htons(ETH_P_IP))
		return XDP_PASS;
	source = ip->saddr;
	now = bpf_ktime_get_ns();
	b = bpf_map_lookup_elem(&lru_buckets, &source);
	if (!b) {
		fresh = (struct lru_bucket){ BURST_NS - NS_PER_TOKEN, now };
		bpf_map_update_elem(&lru_buckets, &source, &fresh, BPF_ANY);
		return XDP_PASS;
	}
	credit = b->credit + (now - b->last);
	if (credit > BURST_NS)
		credit = BURST_NS;
	b->last = now;
	b->credit = credit < NS_PER_TOKEN ? credit : credit - NS_PER_TOKEN;
	return credit < NS_PER_TOKEN ? XDP_DROP : XDP_PASS;
}
