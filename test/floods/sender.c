//go:build ignore

/* Sends a batch of frames. That takes a CPU far less time than a packet socket does. */

#include "../../bpf/common/base.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct batch {
	__u8 frames[32][128]; /* each as long as the packet that the program is run on */
	__u32 ifindex;
	__u32 count;
} batch;

/* Returns how many frames were lost, since the receiver's ring had no room. */
SEC("tc")
int send_batch(struct __sk_buff *skb)
{
	__u64 last = skb->len - 1;
	int lost = 0;

	OPAQUE(last);
	if (last >= sizeof(batch.frames[0]))
		return -1;
	for (__u64 i = 0; i < sizeof(batch.frames) / sizeof(batch.frames[0]) && i < batch.count;
	     i++) {
		bpf_skb_store_bytes(skb, 0, batch.frames[i], last + 1, 0);
		lost += bpf_clone_redirect(skb, batch.ifindex, 0) != 0;
	}
	return lost;
}
