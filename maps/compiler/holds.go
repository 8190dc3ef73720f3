package compiler

import (
	"math"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
)

// A hold's burst is short, since a socket's buffer must take it. Connections come
// far more slowly, and a burst of only a few could not rank them.
const packetsDepth, connectionsDepth = 250 * time.Millisecond, time.Second

// CompileHold returns the limit of the hold in one of the places. Its clock runs
// in nanoseconds, and the rate only sets a packet's cost, so it can change under traffic.
func CompileHold(s *Setting, place int, rate float64, ofConnections bool) bpf.Limit {
	const nanosecond = 1 << bpf.TagBits
	holdDepth := packetsDepth
	if ofConnections {
		holdDepth = connectionsDepth
	}
	out := bpf.Limit{
		Table: bpf.HashedTable{First: uint32(FirstHoldLine + place), Places: 1}, TicksPerNs: bpf.Ratio{Whole: 1},
		Index: bpf.HoldIndex, ID: uint32(place),
		Algorithm: bpf.TokenBucket, Flags: bpf.IsRanked | bpf.IsSingle, Reason: bpf.ReasonCapacity,
		Burst: uint64(holdDepth) * nanosecond, Overdraft: uint64(holdDepth) / 8 * nanosecond,
		Ceiling: uint64(holdDepth+2*ceilingLag) * nanosecond, Horizon: uint64(holdDepth+horizonLag) * nanosecond,
	}
	out.UnitCost = uint64(float64(time.Second) * nanosecond / min(max(rate, 1), 1e9))
	t := capacityPriorities(s)
	t.spread(&out)
	return out
}

// HoldRate returns a hold's packets a second.
func HoldRate(limit *bpf.Limit) float64 {
	return math.Round(float64(time.Second) * (1 << bpf.TagBits) / float64(limit.UnitCost))
}
