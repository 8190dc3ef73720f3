package datapath

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// live is an attached limiter on the real clock, whose program is run directly.
type live struct {
	*control.Limiter
	t       testing.TB
	host    *testbed.Host
	folder  loader.Folder
	program *ebpf.Program
}

func newLive(t testing.TB, text string) *live {
	t.Helper()
	if test, ok := t.(*testing.T); ok && !testing.Short() {
		test.Parallel()
	}
	l := &live{t: t}
	l.host, _ = testbed.Pair(t)
	attachment := control.Attachment{Interfaces: []string{"eth0"}, Edit: control.Replace(testbed.Policy(t, text)), Options: control.Options{Force: true}}
	l.host.In(t, func() (err error) {
		if l.Limiter, _, err = control.Attach(l.host.BPFFS, attachment); err == nil {
			l.folder, err = loader.Locate(l.host.BPFFS)
		}
		return err
	})
	t.Cleanup(func() { _ = l.Close() })
	programs, err := l.folder.Pinned()
	testbed.Check(t, err)
	t.Cleanup(func() { _ = programs.Close() })
	l.program = programs.Xdplimit
	return l
}

func (l *live) apply(p *policy.Policy) {
	l.t.Helper()
	l.host.In(l.t, func() error {
		_, err := l.Apply(p, control.Options{Force: true})
		return err
	})
}

// repeat runs a frame at least so many times, and reports whether the last run dropped it.
func (l *live) repeat(data []byte, count uint32) (dropped bool) {
	const xdpDrop = 1
	action, err := l.program.Run(&ebpf.RunOptions{Data: data, Repeat: count})
	if err != nil {
		l.t.Error(err)
	}
	return action == xdpDrop
}

func (l *live) counters() *control.Counters {
	l.t.Helper()
	c, err := l.Counters()
	testbed.Check(l.t, err)
	return c
}

// onTwoCPUs calls work on two threads at once, each pinned to a CPU of its own.
func onTwoCPUs(t *testing.T, work func()) {
	t.Helper()
	var allowed unix.CPUSet
	testbed.Check(t, unix.SchedGetaffinity(0, &allowed))
	if allowed.Count() < 2 {
		t.Fatal("this test needs two CPUs")
	}
	var ready, done sync.WaitGroup
	ready.Add(2)
	for cpu, started := 0, 0; started < 2; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		started++
		done.Go(func() {
			runtime.LockOSThread() // for good, so that the pinned thread ends with the goroutine
			var only unix.CPUSet
			only.Set(cpu)
			if err := unix.SchedSetaffinity(0, &only); err != nil {
				t.Error(err)
			}
			ready.Done()
			ready.Wait()
			work()
		})
	}
	done.Wait()
}

// trials returns what judges a frame as the attached program does, at a time that is counted from boot.
func (l *live) trials() func(frame []byte, at time.Time) maps.Verdict {
	opened, err := l.folder.Open()
	testbed.Check(l.t, err)
	l.t.Cleanup(func() { _ = opened.Close() })
	state, err := opened.Live()
	testbed.Check(l.t, err)
	return func(frame []byte, at time.Time) maps.Verdict {
		v, err := opened.Try(l.program, state.Manifest, maps.Trial{Frame: frame, Length: len(frame), At: uint64(at.UnixNano())})
		testbed.Check(l.t, err)
		return v
	}
}
