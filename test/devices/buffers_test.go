//go:build vm

package devices

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
)

// With jumbo frames mlx5 puts the whole frame into fragments. Only the newest
// of the guests' kernels lets a test do the same.
func TestEmptyFirstBufferStillQueues(t *testing.T) {
	const pass, sourceMAC = 2, 6
	var store maps.Handles
	m, err := maps.Create(&store, maps.SystemClock{})
	testbed.Check(t, err)
	defer m.Close()
	plan, err := m.Plan(maps.Setting{Policy: testbed.Policy(t, "rules: [{name: slow, limits: [{rate: 1/s, algorithm: leaky-bucket, queue: 5}]}]")})
	testbed.Check(t, err)
	testbed.Check(t, m.Commit(plan, 0))
	program, err := loader.LoadForTrials(m)
	testbed.Check(t, err)
	defer program.Close()

	packet := frame.UDP(netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.1"), 7000)
	packet.Length = 6000
	in := packet.Bytes()
	for i := range 3 {
		var empty struct{ Data, DataEnd, DataMeta, Interface, Queue, Egress uint32 } // struct xdp_md
		options := ebpf.RunOptions{Data: in, DataOut: make([]byte, 2*len(in)), Context: empty}
		verdict, err := program.Run(&options)
		testbed.Check(t, err)
		out := options.DataOut
		hasToken := !bytes.Equal(out[sourceMAC:2*sourceMAC], in[sourceMAC:2*sourceMAC])
		if verdict != pass || hasToken != (i > 0) || !bytes.Equal(out[2*sourceMAC:], in[2*sourceMAC:]) {
			t.Errorf("packet %d: verdict %d, and it begins % x; want all but the first to wait", i, verdict, out[:16])
		}
	}
}
