package compiler

import (
	"math"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
)

// holdDepth is a hold's burst. It is short, since a socket's buffer must hold it.
const holdDepth = 250 * time.Millisecond

// CompileHold returns the limit of the hold in one of the places. Its clock runs
// in nanoseconds, and the rate only sets a packet's cost, so it can change under traffic.
func CompileHold(s *Setting, place int, rate float64) bpf.Limit {
	const nanosecond = 1 << bpf.TagBits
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
