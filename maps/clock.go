package maps

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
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

// Now returns what bpf_ktime_get_ns does, which is CLOCK_MONOTONIC outside any time namespace.
func (SystemClock) Now() uint64 {
	offset := namespaceOffset() // first, since it may have to be measured
	return monotonic() - offset
}

func monotonic() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for a bad clock or pointer
	return uint64(now.Nano())
}

// namespaceOffset is how far a time namespace puts this process's clock ahead of the
// kernel's. It is measured, because /proc has only the offset of the process's children.
// A process that cannot run a program cannot open a limiter either, so zero does for it.
var namespaceOffset = sync.OnceValue(func() (offset uint64) {
	const tries = 8
	program, err := ebpf.NewProgram(&clockReader)
	if err != nil {
		return 0
	}
	defer program.Close()
	quickest := uint64(math.MaxUint64)
	for range tries {
		before := monotonic()
		_, frame, err := program.Test(make([]byte, 64))
		took := monotonic() - before
		if err != nil {
			continue
		}
		kernel := binary.NativeEndian.Uint64(frame)
		if kernel-before <= took {
			return 0
		}
		if took < quickest {
			offset, quickest = before+took/2-kernel, took
		}
	}
	return offset
})

// clockReader writes the kernel's time at the start of a frame.
var clockReader = ebpf.ProgramSpec{Name: "xdplimit_clock", Type: ebpf.XDP, License: "Dual MIT/GPL", Instructions: asm.Instructions{
	asm.LoadMem(asm.R6, asm.R1, 0, asm.Word), // data
	asm.LoadMem(asm.R7, asm.R1, 4, asm.Word), // data_end
	asm.FnKtimeGetNs.Call(),
	asm.Add.Imm(asm.R6, 8),
	asm.JGT.Reg(asm.R6, asm.R7, "end"),
	asm.StoreMem(asm.R6, -8, asm.R0, asm.DWord),
	asm.Mov.Imm(asm.R0, 0).WithSymbol("end"),
	asm.Return(),
}}

// UnixOffset changes only when the date is set.
func (c SystemClock) UnixOffset() uint64 { return uint64(time.Now().UnixNano()) - c.Now() }

// Simulated is false.
func (SystemClock) Simulated() bool { return false }

// Date returns the date at one of the program's times.
func (m *Maps) Date(at uint64) time.Time {
	return time.Unix(0, int64(at+m.clock.UnixOffset()))
}

// WindowsLag reports whether a fixed window is in force, and the date was set forward since it was compiled.
func (m *Maps) WindowsLag(live *Live) (lag bool) {
	_ = withValue(m.DirectGenerationPairs, func(pairs *[2]bpf.Generations) error { // the next commit tells of a failure
		compiled := &pairs[live.Manifest.Serial%2].Current
		if live.RolledBack() {
			compiled = &pairs[live.Manifest.Serial%2].Fallback
		}
		lag = slices.ContainsFunc(compiled.Limits[:len(live.Limits)], func(l bpf.Limit) bool {
			return l.Algorithm == bpf.FixedWindow && time.Duration(m.clock.UnixOffset()-l.UnixOffset) > time.Second
		})
		return nil
	})
	return lag
}
