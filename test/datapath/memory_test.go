package datapath

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

const mebibyte = 1 << 20

func memlock(t testing.TB, fd int) (bytes uint64) {
	t.Helper()
	info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", fd))
	testbed.Check(t, err)
	_, rest, _ := strings.Cut(string(info), "memlock:")
	_, err = fmt.Sscan(rest, &bytes)
	testbed.Check(t, err)
	return bytes
}

// kernelMemory adds up what the kernel says of the program and of every pinned map.
func (l *live) kernelMemory() uint64 {
	total := memlock(l.t, l.program.FD())
	names, err := l.folder.Names("")
	testbed.Check(l.t, err)
	for _, name := range names {
		m, err := l.folder.Get(name)
		if err != nil {
			continue // a program or a link
		}
		defer m.Close()
		size := memlock(l.t, m.FD())
		if m.Flags()&unix.BPF_F_NO_PREALLOC != 0 {
			// Kernels before 6.4 count such a hash as if it were full. An empty one has only its buckets.
			size = min(size, 16*uint64(m.MaxEntries())+4096)
		}
		total += size
	}
	return total
}

func denying(entries int, entry func(*rand.Rand) netipx.IPRange) *policy.Policy {
	random, list := rand.New(rand.NewPCG(7, 8)), make([]netipx.IPRange, entries)
	for i := range list {
		list[i] = entry(random)
	}
	p := policy.New()
	p.Deny = listOf(list...)
	return p
}

func TestKernelMemory(t *testing.T) {
	host := newLive(t, "")
	entries := sized(1_000_000, 10_000)
	// The figures are for two CPUs and under 32 GB. More of either makes some maps larger.
	connections, err := host.folder.Get("direct_connections")
	testbed.Check(t, err)
	defer connections.Close()
	larger := uint64(connections.ValueSize()) - 4*mebibyte + uint64(max(ebpf.MustPossibleCPU()-2, 0))*mebibyte/2
	for _, c := range []struct {
		name   string
		policy *policy.Policy
		most   uint64
	}{
		{"the default limiter", testbed.Policy(t, limited("{rate: 1000/s}")), 37 * mebibyte},
		{"the same with a capacity", testbed.Policy(t, "capacity: [{rate: 200k/s}]\n"+limited("{rate: 1000/s}")), 48 * mebibyte},
		{"one rule for each destination", testbed.Policy(t, limited("{per: destination, rate: 10k/s}")), 37 * mebibyte},
		{fmt.Sprint(entries, " IPv4 addresses"), denying(entries, func(r *rand.Rand) netipx.IPRange {
			addr := ipv4(r.Uint32())
			return netipx.IPRangeFrom(addr, addr)
		}), 150 * mebibyte},
		{fmt.Sprint(entries, " IPv6 networks"), denying(entries, func(r *rand.Rand) netipx.IPRange {
			network := r.Uint64()
			return netipx.IPRangeFrom(ipv6(network, 0), ipv6(network, 1<<64-1))
		}), 150 * mebibyte},
	} {
		host.apply(policy.New()) // or the last policy's tables would leave gaps
		host.apply(c.policy)
		estimate, err := control.Memory(c.policy)
		testbed.Check(t, err)
		got := host.kernelMemory()
		t.Logf("%s: %.1f MiB, estimated at %.1f", c.name, float64(got)/mebibyte, float64(estimate)/mebibyte)
		if got > c.most+larger || got > estimate+estimate/20 || got < estimate-estimate/20 {
			t.Errorf("%s takes %d bytes, want about the estimate of %d and at most %d", c.name, got, estimate, c.most+larger)
		}
	}
}
