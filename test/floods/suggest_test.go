package floods

import (
	"cmp"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

var (
	local   = netip.MustParseAddr("192.0.2.1")
	proxy   = netip.MustParseAddr("198.51.100.7")
	flooder = netip.MustParseAddr("203.0.113.66")
)

// scene builds a capture of ten seconds, with both directions.
type scene struct {
	*rand.Rand
	packets []timed
}

type timed struct {
	at    float64
	frame frame.Packet
}

const sceneSeconds = 10

// stream adds packets at random times, from one source port or from many.
func (s *scene) stream(packet frame.Packet, rate, from, to float64, manyPorts bool) {
	for at := from + s.ExpFloat64()/rate; at < to; at += s.ExpFloat64() / rate {
		if manyPorts {
			packet.SourcePort = uint16(32768 + s.IntN(28000))
		}
		s.packets = append(s.packets, timed{at, packet})
	}
}

// calm has resolvers of very different sizes, visitors, a proxy, a tunnel, a scan and the host's own answers.
func calm(seed uint64, times float64) *scene {
	s := &scene{Rand: rand.New(rand.NewPCG(seed, 0))}
	for i := range 100 {
		resolver := netip.AddrFrom4([4]byte{10, byte(seed), byte(i), 1})
		s.stream(frame.UDP(resolver, local, 53), times*80/float64(i+2), 0, sceneSeconds, true)
		s.stream(frame.UDP(local, resolver, 40000), times*80/float64(i+2), 0, sceneSeconds, false)
		visitor, arrives := netip.AddrFrom4([4]byte{10, byte(seed), byte(i), 2}), s.Float64()*(sceneSeconds-1)
		s.stream(frame.TCP(visitor, local, 443, frame.SYN), times*30, arrives, arrives+0.2, true)
		s.stream(frame.TCP(visitor, local, 443, frame.ACK), times*100, arrives, arrives+0.5, false)
		s.stream(frame.TCP(netip.MustParseAddr("10.9.9.9"), local, uint16(1+s.IntN(9999)), frame.SYN), 0.1, 0, sceneSeconds, false)
	}
	s.stream(frame.TCP(proxy, local, 443, frame.SYN), times*100, 0, sceneSeconds, true)
	s.stream(frame.TCP(proxy, local, 443, frame.ACK), times*300, 0, sceneSeconds, true)
	s.stream(frame.UDP(netip.MustParseAddr("198.51.100.9"), local, 51820), times*1200, 0, 2, false)
	return s
}

func (s *scene) save(t *testing.T) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "scene.pcap"))
	testbed.Check(t, err)
	defer file.Close()
	writer := pcapgo.NewWriter(file)
	testbed.Check(t, writer.WriteFileHeader(1500, layers.LinkTypeEthernet))
	slices.SortFunc(s.packets, func(a, b timed) int { return cmp.Compare(a.at, b.at) })
	for _, p := range s.packets {
		data := p.frame.Bytes()
		info := gopacket.CaptureInfo{Timestamp: time.Unix(1e9, int64(p.at*1e9)), CaptureLength: len(data), Length: len(data)}
		testbed.Check(t, writer.WritePacket(info, data))
	}
	return file.Name()
}

func TestASuggestedPolicyFitsTwiceTheTrafficAndStopsAFlooder(t *testing.T) {
	r := newRig(t)
	text := r.server.Run(t, "suggest", calm(1, 1).save(t))
	wantAll(t, text, "mode: observe", "capacity: auto", "--local 192.0.2.1", "name: dns\n", "name: https-new", `from: ["198.51.100.7"]`, "udp/51820 looks like a tunnel")
	if strings.Contains(text, "looks like a flood") || strings.Count(text, "- name:") > 7 {
		t.Errorf("a flood or too many rules in:\n%s", text)
	}
	file := r.write("policy.yaml", strings.Replace(text, "mode: observe", "mode: enforce", 1))
	replay := func(s *scene) (tally control.Tally) {
		r.server.JSON(t, &tally, "replay", s.save(t), "--policy", file, "--local", local.String())
		return tally
	}
	if got := replay(calm(2, 2)); got.Dropped.Packets*1000 >= got.Passed.Packets {
		t.Errorf("twice the traffic: %+v", got)
	}
	moved := calm(2, 1)
	moved.stream(frame.TCP(proxy.Next(), local, 443, frame.SYN), 200, 0, sceneSeconds, true)
	if got := replay(moved); got.Dropped.Packets > 0 {
		t.Errorf("a proxy at a new address: %+v", got)
	}
	for _, packet := range []frame.Packet{frame.UDP(flooder, local, 53), frame.TCP(flooder, local, 443, frame.SYN)} {
		s := &scene{Rand: rand.New(rand.NewPCG(3, 0))}
		s.stream(packet, 10_000, 0, 2, true)
		if got := replay(s); got.Passed.Packets*10 > got.Dropped.Packets {
			t.Errorf("a flooder of port %d: %+v", packet.Port, got)
		}
	}
}

func TestSuggestNoticesAFlood(t *testing.T) {
	r := newRig(t)
	single := calm(1, 1)
	single.stream(frame.UDP(flooder, local, 53), 5000, 4, 6, true)
	result := r.server.Try(t, "suggest", single.save(t))
	wantAll(t, result.Stderr, "looks like a flood", flooder.String())
	if p := testbed.Policy(t, result.Stdout); p.Rule("dns").Limits[0].Rate.Count > 500 {
		t.Errorf("the flooder raised the limit:\n%s", result.Stdout)
	}
	forged := calm(1, 1)
	for i := range 8000 {
		forged.packets = append(forged.packets, timed{4 + float64(i)/4000, frame.UDP(netip.AddrFrom4([4]byte{100, 64, byte(i >> 8), byte(i)}), local, 53)})
	}
	wantAll(t, r.server.Try(t, "suggest", forged.save(t)).Stderr, "looks like a flood", "new sources")
}

func suggestFromHost(t *testing.T) {
	r := newRig(t)
	r.startEcho(1000, 0)
	r.startTransfer(false, 100_000)
	r.server.In(t, func() error {
		private, err := net.Listen("tcp", "127.0.0.1:5432")
		t.Cleanup(func() { _ = private.Close() })
		return err
	})
	r.server.Run(t, "attach", "eth0", "--capacity", "auto")
	r.startClients(2, 200)
	text := r.server.Run(t, "suggest", "--for", "2s")
	if wantAll(t, text, "udp/53 (floods.test)", "from 2 sources", "ports: [8080]"); strings.Contains(text, "5432") {
		t.Errorf("a port of loopback has a rule:\n%s", text)
	}
	r.server.Run(t, "apply", r.write("policy.yaml", text))
}
