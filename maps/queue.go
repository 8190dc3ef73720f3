package maps

import (
	"math/bits"
	"os"

	"github.com/xdplimit/xdplimit/bpf"
)

// tickets returns how many packets may wait at once, a power of two. Each pins
// about a page, and a flood must not take more than an eighth of the memory.
func tickets() uint32 {
	pages := totalMemory() / uint64(os.Getpagesize())
	return 1 << min(bits.Len64(pages/8)-1, bpf.TicketIndexBits)
}

// QueueCounts is what became of the packets that leaky buckets sent to the queue.
type QueueCounts struct {
	Queued uint64 `json:"queued"`
	// Skipped never got there, because another tc filter dropped them or ended
	// the chain, or because of a second VLAN tag. It may be off by a few
	// packets that were on their way while it was read.
	Skipped uint64 `json:"skipped"`
}

// Leaks reports that more than a hundredth skipped the queue.
func (q QueueCounts) Leaks() bool { return q.Skipped > q.Queued/100 }

// QueueCounts sums the CPUs' counts. Arrivals are read last, so that a packet on its way is not missed.
func (m *Maps) QueueCounts() (q QueueCounts, err error) {
	var early, late []bpf.CPU
	if err := m.Cpus.Lookup(uint32(0), &early); err != nil {
		return q, err
	}
	if err := m.Cpus.Lookup(uint32(0), &late); err != nil {
		return q, err
	}
	var ticketed uint64
	for i := range early {
		ticketed += early[i].Ticketed
		q.Queued += late[i].Stamped
	}
	q.Skipped = ticketed - min(ticketed, q.Queued)
	return q, nil
}
