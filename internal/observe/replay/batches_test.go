package replay

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

const overloaded = "capacity: [{rate: 5k/s}]\nrules: [{name: dns, protocol: udp, ports: [53], truncate: true, limits: [{rate: 1/s}]}, {name: all, limits: [{rate: 100/s}]}]"

// mixture returns 50,000 packets a second, of which three in four are forged. A few are longer than a page.
func mixture(count int) []record {
	random, records := rand.New(rand.NewPCG(1, 2)), make([]record, count)
	for i := range records {
		source := netip.AddrFrom4([4]byte{100, byte(random.Uint32()), byte(random.Uint32()), byte(random.Uint32())})
		if i%4 == 0 {
			source = netip.AddrFrom4([4]byte{198, 51, 100, byte(random.IntN(50))})
		}
		packet := frame.UDP(source, server4, 7777)
		if i%3 == 0 {
			packet = frame.TCP(source, server4, 443, frame.SYN)
		}
		if i%20 == 4 {
			packet = frame.UDP(source, server4, dns.Port)
			packet.Payload = dns.Question{Type: 1}.Query(uint16(i))
		}
		if packet.SourcePort = uint16(1024 + random.IntN(60_000)); i%101 == 0 {
			packet.Length = 2900 + random.IntN(2000)
		}
		records[i] = whole(packet.Bytes(), time.Duration(i)*20*time.Microsecond)
	}
	return records
}

func TestVerdictsAreThoseOfOnePacketAtATime(t *testing.T) {
	records, p := mixture(30_000), parsed(t, overloaded)
	var got []control.Verdict
	_, err := Run(t.Context(), bytes.NewReader(pcap(t, records...)), Options{Policy: p, Each: func(_ uint64, v control.Verdict) error {
		got = append(got, v)
		return nil
	}})
	testbed.Check(t, err)
	expectEqual(t, "verdicts", len(got), len(records))

	sandbox, err := control.NewSandbox(p, noon)
	testbed.Check(t, err)
	defer sandbox.Close()
	reasons := map[control.Reason]int{}
	for i, r := range records {
		want, err := sandbox.Run(r.data, r.Length, r.Timestamp)
		testbed.Check(t, err)
		if reasons[want.Reason]++; !reflect.DeepEqual(got[i], want) {
			t.Fatalf("packet %d got %+v, and by itself %+v", i+1, got[i], want)
		}
	}
	if reasons[maps.Within] == 0 || reasons[maps.Capacity] == 0 || reasons[maps.Truncated] == 0 {
		t.Errorf("the capture met only %v", reasons)
	}
}

func BenchmarkReplay(b *testing.B) {
	const packets = 1_000_000
	capture, p := pcap(b, mixture(packets)...), testbed.Policy(b, overloaded)
	before := cpuTime(b)
	for b.Loop() {
		_, err := Run(b.Context(), bytes.NewReader(capture), Options{Policy: p})
		testbed.Check(b, err)
	}
	b.ReportMetric(float64(b.N*packets)/b.Elapsed().Seconds(), "packets/s")
	b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N*packets), "cpu-ns/packet")
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	testbed.Check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
