package compiler

import (
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// copyDebts writes debts against a clock at zero, which is where a new one starts.
func copyDebts(to, from []uint64, old *Limit, now uint64, precision uint8, burst uint64) {
	clock := old.clock(now)
	for i := range to {
		word := atomic.LoadUint64(&from[i])
		if debt := word&^tagMask - clock; word != 0 && debt <= old.Horizon {
			ticks := min(debt>>bpf.TagBits, burst<<old.Precision) << precision >> old.Precision
			to[i] = ticks<<bpf.TagBits | word&tagMask
		}
	}
}

// cutDebts cuts what sources have spent to a new burst.
func cutDebts(words []uint64, l *Limit, horizon uint64, now func() uint64) {
	tooDeep := func(word, clock uint64) bool {
		debt := word&^tagMask - clock
		return word != 0 && debt > l.Burst && debt <= horizon
	}
	start := l.clock(now())
	for i := range words {
		word := atomic.LoadUint64(&words[i])
		if !tooDeep(word, start) {
			continue
		}
		// A bucket that was charged since the start only seems too deep.
		if clock := l.clock(now()); tooDeep(word, clock) {
			atomic.CompareAndSwapUint64(&words[i], word, (clock+l.Burst)|word&tagMask)
		}
	}
}

// DebtCut lowers the debts in a table that the program is using.
type DebtCut struct {
	Table Table
	Cut   func(words []uint64, now func() uint64)
}

// DebtCuts returns one for each token bucket that is smaller or slower than in the generations before.
func (g *Generation) DebtCuts(earlier []*Generation) (cuts []DebtCut) {
	for i, l := range AllLimits(g.Policy) {
		state := &g.Limits[i]
		old := g.predecessor(state, earlier)
		if old == nil || l.Algorithm != policy.TokenBucket || !state.tighterThan(old) {
			continue
		}
		table := g.Tables[LimitKey(state.ID)]
		cuts = append(cuts, DebtCut{table, func(words []uint64, now func() uint64) {
			cutDebts(words[:bucketWords(l, table)], state, max(state.Horizon, old.Horizon), now)
		}})
	}
	return cuts
}

func (l *Limit) tighterThan(old *Limit) bool {
	const hour = uint64(time.Hour)
	return l.Burst < old.Burst || l.TicksPerNs.Scale(hour) < old.TicksPerNs.Scale(hour)
}
