package maps

import (
	"math/big"
	"math/bits"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
)

// Clock is the program's view of time.
type Clock interface {
	// Now returns the program's time, in nanoseconds.
	Now() uint64
	// UnixOffset returns what to add to that for Unix time.
	UnixOffset() uint64
	// Simulated reports that packets come from trials alone, and that the same
	// packets must always get the same verdicts.
	Simulated() bool
}

// SystemClock is the clock of a program that is attached.
type SystemClock struct{}

// Now returns CLOCK_MONOTONIC, which bpf_ktime_get_ns reads.
func (SystemClock) Now() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for a bad clock or pointer
	return uint64(now.Nano())
}

// UnixOffset changes only when the date is set.
func (c SystemClock) UnixOffset() uint64 { return uint64(time.Now().UnixNano()) - c.Now() }

// Simulated is false.
func (SystemClock) Simulated() bool { return false }

// awaitJiffy returns in a later jiffy. The coarse clock moves with them.
func awaitJiffy() {
	var first, now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &first)
	for now = first; now == first; {
		time.Sleep(time.Millisecond)
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now)
	}
}

// Date returns the date at one of the program's times.
func (m *Maps) Date(at uint64) time.Time {
	return time.Unix(0, int64(at+m.clock.UnixOffset()))
}

// ratio returns (a << aShift) / (b << bShift), rounded up, so that traffic at
// exactly the rate is never refused.
func ratio(a uint64, aShift uint8, b uint64, bShift uint8) bpf.Ratio {
	n := new(big.Int).Lsh(new(big.Int).SetUint64(a), 64+uint(aShift))
	d := new(big.Int).Lsh(new(big.Int).SetUint64(b), uint(bShift))
	n.Add(n, d).Sub(n, big.NewInt(1)).Div(n, d)
	fraction := new(big.Int).And(n, new(big.Int).SetUint64(^uint64(0))).Uint64()
	return bpf.Ratio{Whole: n.Rsh(n, 64).Uint64(), Fraction: fraction}
}

// scale is the function of that name in base.h.
func scale(x uint64, r bpf.Ratio) uint64 {
	hi, _ := bits.Mul64(x, r.Fraction)
	return x*r.Whole + hi
}
