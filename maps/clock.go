package maps

import (
	"time"

	"golang.org/x/sys/unix"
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

// Date returns the date at one of the program's times.
func (m *Maps) Date(at uint64) time.Time {
	return time.Unix(0, int64(at+m.clock.UnixOffset()))
}
