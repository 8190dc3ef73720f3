package maps

import (
	"errors"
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
func cutDebts(words []uint64, l *Limit, horizon uint64, clock Clock) {
	tooDeep := func(word, now uint64) bool {
		debt := word&^tagMask - now
		return word != 0 && debt > l.Burst && debt <= horizon
	}
	start := l.clock(clock.Now())
	for i := range words {
		word := atomic.LoadUint64(&words[i])
		if !tooDeep(word, start) {
			continue
		}
		// A bucket that was charged since the start only seems too deep.
		if now := l.clock(clock.Now()); tooDeep(word, now) {
			atomic.CompareAndSwapUint64(&words[i], word, (now+l.Burst)|word&tagMask)
		}
	}
}

// lowerDebts visits the token buckets that a commit made smaller or slower.
func (m *Maps) lowerDebts(d *Draft) (err error) {
	g := d.planned
	for i, l := range allLimits(g.Policy) {
		state := &g.Limits[i]
		old := g.predecessor(state, d.earlier)
		if old == nil || l.Algorithm != policy.TokenBucket || !state.tighterThan(old) {
			continue
		}
		table := g.Tables[state.key()]
		err = errors.Join(err, m.withTable(table, func(words []uint64) error {
			cutDebts(words[:bucketWords(l, table)], state, max(state.Horizon, old.Horizon), m.clock)
			return nil
		}))
	}
	return err
}

func (l *Limit) tighterThan(old *Limit) bool {
	const hour = uint64(time.Hour)
	return l.Burst < old.Burst || scale(hour, l.TicksPerNs) < scale(hour, old.TicksPerNs)
}
