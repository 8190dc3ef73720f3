package maps

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// algorithm is what user space must know of one. Its other half is a header
// in bpf/.
type algorithm struct {
	code uint8
	// runningClock says that its clock runs at the rate, in fractions of a token.
	runningClock bool
	// shape names what, beyond the table's size, starts the limit anew if it changes.
	shape func(l policy.Limit) string
	// lines returns the size of a table with so many hashed lines.
	lines func(l policy.Limit, hashed uint32) uint32
	// compile sets the burst, the horizon and the algorithm's own fields.
	compile func(c *bpf.Limit, l policy.Limit)
}

var algorithms = map[policy.Algorithm]algorithm{
	policy.TokenBucket:   {bpf.TokenBucket, true, anyRate, tokenBucketLines, compileTokenBucket},
	policy.FixedWindow:   {bpf.FixedWindow, false, thisRate, hashedLines, compileFixedWindow},
	policy.SlidingWindow: {bpf.SlidingWindow, false, thisRate, slidingWindowLines, compileSlidingWindow},
	policy.LeakyBucket:   {bpf.LeakyBucket, true, thisRate, hashedLines, compileLeakyBucket},
}

// A CPU that is held up between reading the clock and a bucket sees too great
// a debt. Beyond these lags, the debt is taken for an excess, and for a wrap.
const (
	ceilingLag = time.Second
	horizonLag = 5 * time.Second
)

const largestPacket = 1 << 20

func anyRate(policy.Limit) string { return "" }

func thisRate(l policy.Limit) string {
	return fmt.Sprint(l.Rate.Count, int64(l.Rate.Period), l.EffectiveSlices())
}

func hashedLines(_ policy.Limit, hashed uint32) uint32 { return hashed }

// tokenBucketLines includes what shared_bucket.h keeps beside the buckets.
func tokenBucketLines(l policy.Limit, hashed uint32) uint32 {
	switch {
	case isSingle(l):
		return uint32(1+ebpf.MustPossibleCPU()) * bpf.LinesPerCPU
	case isRanked(l):
		return hashed + linesFor(int(hashed))
	}
	return hashed
}

// maxCost returns the most tokens that one packet can be charged.
func maxCost(l policy.Limit) uint64 {
	cost := uint64(1)
	if l.Rate.Unit == policy.Bytes {
		cost = largestPacket
	}
	if l.Fleet {
		return max(cost, min(cost*maxMultiple, max(l.Rate.In(time.Hour), l.EffectiveBurst())))
	}
	return cost
}

func compileRunningClock(c *bpf.Limit, l policy.Limit, burst uint64) {
	c.TicksPerNs = ratio(l.Rate.Count, c.Shift-bpf.TagBits, uint64(l.Rate.Period), 0)
	c.Burst, c.MaxCost = burst<<c.Shift, maxCost(l)<<c.Shift
	c.Ceiling = c.Burst + c.MaxCost + scale(uint64(ceilingLag), c.TicksPerNs)<<bpf.TagBits
	c.Horizon = c.Burst + c.MaxCost + scale(uint64(horizonLag), c.TicksPerNs)<<bpf.TagBits
}

func compileTokenBucket(c *bpf.Limit, l policy.Limit) {
	compileRunningClock(c, l, l.EffectiveBurst())
}

func compileLeakyBucket(c *bpf.Limit, l policy.Limit) {
	compileRunningClock(c, l, l.EffectiveQueue())
	c.NsPerTick = ratio(uint64(l.Rate.Period), 0, l.Rate.Count, c.Shift-bpf.TagBits)
}

func compileFixedWindow(c *bpf.Limit, l policy.Limit) {
	c.Period = uint64(l.Rate.Period)
	c.Burst = l.Rate.Count << c.Shift
	c.MaxCost = c.Burst // so that nothing is carried into the next window
	c.Horizon = c.Burst * uint64(2+horizonLag/l.Rate.Period)
	c.Ceiling = c.Horizon
}

func compileSlidingWindow(c *bpf.Limit, l policy.Limit) {
	c.Period = uint64(l.Rate.Period)
	c.Shift, c.Burst, c.MaxCost = 0, l.Rate.Count, l.Rate.Count
	c.Slices, c.MarkBits, c.EntryLines = uint8(l.EffectiveSlices()), markBits(l), uint8(entryLines(l))
	c.Horizon = uint64(c.Slices) * uint64(1+horizonLag/l.Rate.Period)
}

// markBits leaves a mark room for the window's count, and for CPUs that
// overshoot it together before they take their charge back.
func markBits(l policy.Limit) uint8 {
	cost := uint64(1)
	if l.Rate.Unit == policy.Bytes {
		cost = min(l.Rate.Count, largestPacket)
	}
	needed := bits.Len64(l.Rate.Count + cost*uint64(ebpf.MustPossibleCPU()))
	return uint8(max(8, 1<<bits.Len(uint(needed-1))))
}

func entryLines(l policy.Limit) uint32 {
	return linesFor(bpf.EntryHeaderWords + (l.EffectiveSlices()*int(markBits(l))+63)/64)
}

func slidingWindowLines(l policy.Limit, hashed uint32) uint32 {
	return hashed + hashed*bpf.LineWords*entryLines(l)
}
