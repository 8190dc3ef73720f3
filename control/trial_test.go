package control_test

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
)

// oddFrame is a usual frame from one of a few hundred sources, often with a header byte changed.
func oddFrame(random *rand.Rand) []byte {
	from := netip.AddrFrom4([4]byte{198, 51, 100, byte(random.Uint32())})
	to := netip.MustParseAddr("192.0.2.1")
	if random.IntN(2) == 0 {
		from = netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 7: byte(random.Uint32()), 15: byte(random.Uint32())})
		to = netip.MustParseAddr("2001:db8::1")
	}
	packet := frame.UDP(from, to, 53)
	switch n := random.IntN(100); {
	case n < 40:
		packet = frame.TCP(from, to, 443, []uint8{frame.SYN, frame.ACK}[n%2])
	case n == 99:
		packet.Port = []uint16{67, 547, 40000}[random.IntN(3)]
	}
	packet.Length = 60 + random.IntN(150)
	data := packet.Bytes()
	if random.IntN(3) == 0 {
		data[12+random.IntN(14)] = byte(random.Uint32() >> random.IntN(32))
	}
	return data
}

// Replay, why and most tests rest on trials, which bring their own time and length.
func TestRealPacketsGetTheVerdictsOfTrials(t *testing.T) {
	const drop, packets = 1, 5000
	for _, rate := range []string{"5/day", "1B/day, burst: 1000B"} {
		text := "rules: [{name: default, limits: [{rate: " + rate + "}]}]"
		server, client := testbed.Pair(t)
		client.Exec(t, "ip link set eth0 down") // or its own packets would be counted
		l := attach(t, server, text)
		sandbox, err := control.NewSandbox(testbed.Policy(t, text), time.Now())
		testbed.Check(t, err)
		defer sandbox.Close()

		random, start := rand.New(rand.NewPCG(1, 2)), time.Now()
		server.In(t, func() error {
			folder, err := loader.Locate(server.BPFFS)
			testbed.Check(t, err)
			programs, err := folder.Pinned()
			testbed.Check(t, err)
			defer programs.Close()
			for range packets {
				data := oddFrame(random)
				want, err := sandbox.Run(data, len(data), start)
				testbed.Check(t, err)
				action, err := programs.Xdplimit.Run(&ebpf.RunOptions{Data: data})
				if err != nil || (action == drop) != want.Drop {
					t.Fatalf("at %s, % x: action %d, %v; the trial says %+v", rate, data, action, err, want)
				}
			}
			return nil
		})
		got, err := l.Counters()
		testbed.Check(t, err)
		want, err := sandbox.Counters()
		testbed.Check(t, err)
		if diff := cmp.Diff(want.Tally, got.Tally); diff != "" {
			t.Errorf("at %s the counters differ (-trials +real packets):\n%s", rate, diff)
		}
	}
}
