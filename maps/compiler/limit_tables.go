package compiler

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// Limit is what must be remembered of a limit to read its buckets.
type Limit struct {
	ID          policy.LimitID `json:"id"`
	Precision   uint8          `json:"precision"` // a token is 2^Precision ticks
	TicksPerNs  bpf.Ratio      `json:"ticks_per_ns"`
	ClockOffset uint64         `json:"clock_offset"`
	Burst       uint64         `json:"burst"`   // as in struct limit
	Horizon     uint64         `json:"horizon"` // the limit's own, with no allowance for earlier debts
}

const tagMask = 1<<bpf.TagBits - 1

// clock is running_clock of bucket.h.
func (l *Limit) clock(now uint64) uint64 {
	return (l.TicksPerNs.Scale(now) + l.ClockOffset) << bpf.TagBits
}

func (g *Generation) limit(id policy.LimitID) *Limit {
	for i := range g.Limits {
		if g.Limits[i].ID == id {
			return &g.Limits[i]
		}
	}
	return nil
}

// IsSingle reports whether a limit has only one bucket.
func IsSingle(l policy.Limit) bool { return !l.Per.Scope().HasTable() }

// IsRanked reports whether a limit serves packets by priority and rank.
func IsRanked(l policy.Limit) bool { return l.Algorithm == policy.TokenBucket && l.Per.Scope().Shared }

func (p *planner) planLimits(rule string, limits []policy.Limit) {
	for i, id := range policy.LimitIDs(rule, limits) {
		p.planned.Limits = append(p.planned.Limits, p.planLimit(id, limits[i]))
	}
}

func (p *planner) planLimit(id policy.LimitID, l policy.Limit) Limit {
	algorithm := algorithms[l.Algorithm]
	state := Limit{ID: id}
	if algorithm.runningClock {
		state.Precision = bestPrecision(l)
	}
	key, table := LimitKey(id), limitTable(l, p.CPUs)
	for _, g := range p.earlier {
		if old, ok := g.Tables[key]; ok && old.Shape == table.Shape {
			return p.carryLimit(state, l, old, g.limit(id))
		}
	}
	table.Seed = p.seed(key)
	table.ID = uint32(p.seed(key + " id"))
	p.create(key, NewTable{Table: table})
	return state
}

// carryLimit keeps a limit's buckets, in a copy if its precision has to change.
func (p *planner) carryLimit(state Limit, l policy.Limit, table Table, old *Limit) Limit {
	if old.Precision == state.Precision || suits(old.Precision, l) {
		p.planned.Tables[LimitKey(state.ID)] = table
		state.Precision = old.Precision
		return state
	}
	fresh := NewTable{Table: table, From: table, Fill: func(words, from []uint64, now uint64) {
		copyDebts(words[:bucketWords(l, table)], from, old, now, state.Precision, l.EffectiveBurst())
	}}
	fresh.First = bpf.NoTable
	p.create(LimitKey(state.ID), fresh)
	return state
}

// sourcesPerLine leaves 0.07% of lines with all eight buckets in debt, when
// sources fall on them as Poisson's law says.
const sourcesPerLine = 1.8

func limitTable(l policy.Limit, cpus int) Table {
	algorithm := algorithms[l.Algorithm]
	t := Table{Hashed: 1}
	if !IsSingle(l) {
		t.Hashed = uint32(float64(l.EffectiveSources())/sourcesPerLine) + 1
	}
	t.Lines = algorithm.lines(l, t.Hashed, cpus)
	ipv4, ipv6 := l.EffectivePrefixes()
	t.Shape = fmt.Sprint(l.Algorithm, " ", t.Lines, ipv4, ipv6, " ", algorithm.shape(l))
	if l.Per == policy.PerDomain {
		t.Shape += fmt.Sprint(" ", l.EffectiveLabels())
	}
	return t
}

func bucketWords(l policy.Limit, t Table) int {
	if IsSingle(l) {
		return 1
	}
	return int(t.Hashed) * bpf.LineWords
}

// magnitude is the bit length of the largest amount that a limit deals in.
func magnitude(l policy.Limit) int {
	return bits.Len64(max(l.EffectiveBurst(), l.Rate.In(time.Second), maxCost(l)))
}

// bestPrecision keeps that amount near 32 of a bucket's 48 bits. The rest makes
// the clock's wrapping rare, and leaves room to raise the rate.
func bestPrecision(l policy.Limit) uint8 {
	finest := 16
	if l.Rate.Unit == policy.Bytes {
		finest = 8
	}
	return uint8(min(max(32-magnitude(l), 0), finest))
}

// suits reports whether a limit can keep an earlier precision. Each time that the
// clock wraps, an idle bucket looks indebted for about six seconds. With amounts
// of up to 35 bits, that is at most 0.07% of the time.
func suits(precision uint8, l policy.Limit) bool {
	return precision >= min(bestPrecision(l), 8) && magnitude(l)+int(precision) <= 35
}
