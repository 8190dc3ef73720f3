package bench

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// withoutSampling compiles the program with sampling cut out, to work on a limiter's maps.
func withoutSampling(b *testing.B, m *maps.Maps) *ebpf.Program {
	object := filepath.Join(b.TempDir(), "unsampled.o")
	output, err := exec.Command("clang-16", "-target", "bpfel", "-mcpu=v3", "-O2", "-g", "-I/usr/include/x86_64-linux-gnu",
		"-I/usr/include/aarch64-linux-gnu", "-c", "unsampled.c", "-o", object).CombinedOutput()
	if err != nil {
		b.Fatalf("compile unsampled.c: %v\n%s", err, output)
	}
	spec, err := ebpf.LoadCollectionSpec(object)
	testbed.Check(b, err)
	bpf.Finish(spec)
	spec.Maps["direct_connections"].ValueSize = m.DirectConnections.ValueSize()
	var loaded struct {
		Program *ebpf.Program `ebpf:"xdplimit"`
	}
	testbed.Check(b, spec.LoadAndAssign(&loaded, &ebpf.CollectionOptions{MapReplacements: m.ByName()}))
	b.Cleanup(func() { _ = loaded.Program.Close() })
	return loaded.Program
}

// watched runs a function while samples are read as top reads them.
func watched(b *testing.B, l *control.Limiter) func(run func()) {
	return func(run func()) {
		w, err := l.Watch(control.Interest{})
		testbed.Check(b, err)
		defer w.Close()
		stop, samples := make(chan struct{}), make(chan int)
		go func() {
			count := 0
			for running := true; running; {
				select {
				case <-stop:
					running = false
				case <-time.After(50 * time.Millisecond):
				}
				if err := w.Read(func(control.Sample) { count++ }); err != nil {
					b.Error(err)
				}
			}
			samples <- count
		}()
		run()
		close(stop)
		if <-samples == 0 {
			b.Error("the watcher got no samples")
		}
	}
}

// BenchmarkSampling is the cost of sampling, unwatched and watched, against a
// program that has none. All three work on the same maps. One source is the
// fastest flood, of whose cost sampling is the largest part.
func BenchmarkSampling(b *testing.B) {
	r, l := newRig(b), load{sources: 1, cpus: 1}
	a := r.attach(parse(b, perSource))
	ns := r.measure(subject{program: withoutSampling(b, a.maps), load: l}, subject{program: a.inner, load: l},
		subject{program: a.inner, load: l, around: watched(b, a.Limiter)})
	report(b, ns[0], "none-ns", 100*(ns[1]/ns[0]-1), "%-unwatched", 100*(ns[2]/ns[0]-1), "%-watched")
}
