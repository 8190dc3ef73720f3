package compiler

import (
	"fmt"
	"math/big"
	"math/bits"
	"time"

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
	lines func(l policy.Limit, hashed uint32, cpus int) uint32
	// grain returns the shortest time that the limit must tell from none.
	grain func(l policy.Limit) time.Duration
	// compile sets the burst, the horizon and the algorithm's own fields.
	compile func(c *bpf.Limit, l policy.Limit, cpus int)
}

var algorithms = map[policy.Algorithm]algorithm{
	policy.TokenBucket:   {bpf.TokenBucket, true, anyRate, tokenBucketLines, burstTime, compileTokenBucket},
	policy.FixedWindow:   {bpf.FixedWindow, false, thisRate, hashedLines, windowTime, compileFixedWindow},
	policy.SlidingWindow: {bpf.SlidingWindow, false, thisRate, slidingWindowLines, sliceTime, compileSlidingWindow},
	policy.LeakyBucket:   {bpf.LeakyBucket, true, thisRate, hashedLines, noTime, compileLeakyBucket},
}

// A CPU that is held up between reading the clock and reading a bucket sees too
// great a debt, so both bounds on a debt allow for some lag. A debt above the ceiling
// was run up under a larger burst. One above the horizon is an old time that has wrapped.
const (
	ceilingLag = time.Second
	horizonLag = 5 * time.Second
)

// finestGrain is two of the longest jiffies, by one of which a CPU's clock can lag.
// A rule with a finer limit reads the real clock for each packet.
const finestGrain = 20 * time.Millisecond

const largestPacket = 1 << 20

func anyRate(policy.Limit) string { return "" }

func thisRate(l policy.Limit) string {
	return fmt.Sprint(l.Rate.Count, int64(l.Rate.Period), l.EffectiveSlices())
}

func burstTime(l policy.Limit) time.Duration {
	return time.Duration(min(float64(l.EffectiveBurst())/l.Rate.PerSecond(), 1) * float64(time.Second))
}

func windowTime(l policy.Limit) time.Duration { return l.Rate.Period }
func sliceTime(l policy.Limit) time.Duration {
	return l.Rate.Period / time.Duration(l.EffectiveSlices())
}
func noTime(policy.Limit) time.Duration { return 0 }

func hashedLines(_ policy.Limit, hashed uint32, _ int) uint32 { return hashed }

// tokenBucketLines includes what shared_bucket.h keeps beside the buckets.
func tokenBucketLines(l policy.Limit, hashed uint32, _ int) uint32 {
	if IsRanked(l) && !IsSingle(l) {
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
		return max(cost, min(cost*MaxMultiple, max(l.Rate.In(time.Hour), l.EffectiveBurst())))
	}
	return cost
}

// MaxMultiple is the most by which a fleet's share multiplies a packet's cost.
const MaxMultiple = 1 << 14

// overdraft returns the tokens for the later fragments of the largest datagram, at the usual MTU.
func overdraft(l policy.Limit) uint64 {
	if l.Rate.Unit == policy.Bytes {
		return 68 << 10
	}
	return 45
}

// ratio returns (a << aShift) / (b << bShift), rounded up, so that traffic at
// exactly the rate is never refused.
func ratio(a uint64, aShift int, b uint64, bShift int) bpf.Ratio {
	n := new(big.Int).Lsh(new(big.Int).SetUint64(a), 64+uint(aShift))
	d := new(big.Int).Lsh(new(big.Int).SetUint64(b), uint(bShift))
	n.Add(n, d).Sub(n, big.NewInt(1)).Div(n, d)
	fraction := new(big.Int).And(n, new(big.Int).SetUint64(^uint64(0))).Uint64()
	return bpf.Ratio{Whole: n.Rsh(n, 64).Uint64(), Fraction: fraction}
}

func precisionOf(c *bpf.Limit) int { return bits.TrailingZeros64(c.UnitCost) - bpf.TagBits }

func compileRunningClock(c *bpf.Limit, l policy.Limit, burst uint64) {
	c.TicksPerNs = ratio(l.Rate.Count, precisionOf(c), uint64(l.Rate.Period), 0)
	c.Burst, c.MaxCost, c.Overdraft = burst*c.UnitCost, maxCost(l)*c.UnitCost, overdraft(l)*c.UnitCost
	deepest := c.Burst + c.MaxCost + c.Overdraft
	c.Ceiling = deepest + c.TicksPerNs.Scale(uint64(ceilingLag))<<bpf.TagBits
	c.Horizon = deepest + c.TicksPerNs.Scale(uint64(horizonLag))<<bpf.TagBits
}

func compileTokenBucket(c *bpf.Limit, l policy.Limit, _ int) {
	compileRunningClock(c, l, l.EffectiveBurst())
}

func compileLeakyBucket(c *bpf.Limit, l policy.Limit, _ int) {
	compileRunningClock(c, l, l.EffectiveQueue())
	c.NsPerTick = ratio(uint64(l.Rate.Period), 0, l.Rate.Count, precisionOf(c))
}

func compileFixedWindow(c *bpf.Limit, l policy.Limit, _ int) {
	c.Period = uint64(l.Rate.Period)
	c.Burst, c.Overdraft = l.Rate.Count*c.UnitCost, overdraft(l)*c.UnitCost
	c.MaxCost = c.Burst // so that only an overdraft is carried into the next window
	c.Horizon = c.Burst*uint64(2+horizonLag/l.Rate.Period) + c.Overdraft
	c.Ceiling = c.Horizon
}

func compileSlidingWindow(c *bpf.Limit, l policy.Limit, cpus int) {
	c.Period = uint64(l.Rate.Period)
	c.UnitCost, c.Burst, c.MaxCost = 1, l.Rate.Count, l.Rate.Count
	c.Slices, c.MarkBits, c.EntryLines = uint8(l.EffectiveSlices()), markBits(l, cpus), uint8(entryLines(l, cpus))
	c.Overdraft = min(overdraft(l), ^uint64(0)>>(64-c.MarkBits)-mostInWindow(l, cpus))
	c.Horizon = uint64(c.Slices) * uint64(1+horizonLag/l.Rate.Period)
}

// mostInWindow is the window's count, and what CPUs overshoot it by together
// before they take their charge back.
func mostInWindow(l policy.Limit, cpus int) uint64 {
	cost := uint64(1)
	if l.Rate.Unit == policy.Bytes {
		cost = min(l.Rate.Count, largestPacket)
	}
	return l.Rate.Count + cost*uint64(cpus)
}

func markBits(l policy.Limit, cpus int) uint8 {
	return uint8(max(8, 1<<bits.Len(uint(bits.Len64(mostInWindow(l, cpus))-1))))
}

func entryLines(l policy.Limit, cpus int) uint32 {
	return linesFor(bpf.EntryHeaderWords + (l.EffectiveSlices()*int(markBits(l, cpus))+63)/64)
}

func slidingWindowLines(l policy.Limit, hashed uint32, cpus int) uint32 {
	return hashed + hashed*bpf.LineWords*entryLines(l, cpus)
}
