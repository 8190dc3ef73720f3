// Package wire_test puts real sockets and servers behind the real binary, over
// veth, to see what becomes of their connections.
package wire_test

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// patience is how long anything may take on a busy or emulated machine.
const patience = 60 * time.Second

const closed = "rules: [{name: closed, action: drop}]"

func TestMain(m *testing.M) {
	if runtime.NumCPU() > 1 { // unlike in the VM, the tests then mostly wait
		_ = flag.Set("test.parallel", "6") // the flag exists, and the command line still overrides it
	}
	os.Exit(m.Run())
}

// site is a host that runs the limiter, and a peer that stands for the rest of the world.
type site struct {
	t          testing.TB
	host, peer *testbed.Host
	// inner has the sockets: it is the host, or something behind it. Its
	// addresses are those to which the peer sends.
	inner  *testbed.Host
	device string // that the inner sockets are bound to, if any
	xdp    string
}

func newSite(t testing.TB, p place) *site {
	host, peer := testbed.Pair(t)
	s := &site{t: t, host: host, peer: peer, inner: host, xdp: "native"}
	routeThrough(t, host.Namespace, peer.IPv4, peer.IPv6)
	p.build(s)
	return s
}

// eachSite runs a test in each place, in parallel.
func eachSite(t *testing.T, places []place, test func(*testing.T, *site)) {
	t.Parallel()
	for _, p := range places {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(t, newSite(t, p))
		})
	}
}

func routeThrough(t testing.TB, n *lab.Namespace, gateways ...netip.Addr) {
	t.Helper()
	for _, gateway := range gateways {
		testbed.Check(t, n.SetGateway(gateway))
	}
}

func writeFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	testbed.Check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func nft(t testing.TB, host *testbed.Host, rules string) {
	t.Helper()
	host.Exec(t, "nft -f "+writeFile(t, rules+"\n"))
}

func (s *site) run(line string) {
	s.t.Helper()
	s.host.Run(s.t, strings.Fields(line)...)
}

func (s *site) attach(flags string) {
	s.t.Helper()
	s.run("attach eth0 --xdp " + s.xdp + " " + flags)
}

func (s *site) attachPolicy(text string) {
	s.t.Helper()
	s.attach("--policy " + writeFile(s.t, text))
}

// exampleWithCapacity returns an example for a host that is small enough to overload here.
func exampleWithCapacity(t testing.TB, name, capacity string) string {
	t.Helper()
	path, err := filepath.Abs("../../examples/" + name)
	testbed.Check(t, err)
	text, err := os.ReadFile(path)
	testbed.Check(t, err)
	before, after, found := strings.Cut(string(text), "capacity: auto")
	if !found {
		t.Fatalf("%s has no capacity", name)
	}
	return strings.ReplaceAll(before+"capacity: [{rate: "+capacity+"}]"+after, "file: ", "file: "+filepath.Dir(path)+"/")
}

func (s *site) peerLink() *netlink.LinkAttrs {
	s.t.Helper()
	link, err := s.peer.Netlink.LinkByName(lab.Interface)
	testbed.Check(s.t, err)
	return link.Attrs()
}

// route is the two ends' addresses in one family.
type route struct{ inner, peer netip.Addr }

func (s *site) routes() []route {
	return []route{{s.inner.IPv4, s.peer.IPv4}, {s.inner.IPv6, s.peer.IPv6}}
}

func (r route) atPeer(port uint16) netip.AddrPort  { return netip.AddrPortFrom(r.peer, port) }
func (r route) atInner(port uint16) netip.AddrPort { return netip.AddrPortFrom(r.inner, port) }

func (r route) udp(from, to uint16) frame.Packet {
	packet := frame.UDP(r.peer, r.inner, to)
	packet.SourcePort = from
	return packet
}

func (r route) junkACK(from, to uint16) frame.Packet {
	packet := frame.TCP(r.peer, r.inner, to, frame.ACK)
	packet.SourcePort, packet.Seq, packet.Ack = from, 12345, 67890
	return packet
}

type count struct {
	Packets int `json:"packets"`
}

type status struct {
	Ranks       map[maps.Rank]maps.Outcomes `json:"ranks"`
	Dropped     count                       `json:"dropped"`
	Reasons     map[string]count            `json:"reasons"`
	CookiesBack int                         `json:"cookies_back"`
}

func (st status) replies() int { return st.Reasons["reply"].Packets }

func (s *site) status() (st status) {
	s.t.Helper()
	s.host.JSON(s.t, &st, "status")
	return st
}

// why returns the verdict and the reason that the command gives for a packet.
func (s *site) why(p frame.Packet) string {
	s.t.Helper()
	line := fmt.Sprintf("why %s --to %s --source-port %d --port %d --protocol %d", p.Source, p.Destination, p.SourcePort, p.Port, p.Protocol)
	var answer struct {
		Verdict string `json:"verdict"`
		Reason  string `json:"reason"`
	}
	s.host.JSON(s.t, &answer, strings.Fields(line)...)
	return answer.Verdict + " " + answer.Reason
}

func (s *site) wantWhy(p frame.Packet, want string) {
	s.t.Helper()
	if got := s.why(p); got != want {
		s.t.Errorf("why says %q of %s port %d to port %d, want %q", got, p.Source, p.SourcePort, p.Port, want)
	}
}

func (s *site) blast(p frame.Packet, packets int) {
	s.t.Helper()
	s.peer.Blast(s.t, lab.Flood{Packet: s.peer.Address(s.inner.Host, p), Count: packets})
}

// forge floods from random addresses until the test ends.
func (s *site) forge(p frame.Packet, rate int) *testbed.Running {
	sources := lab.Forged6
	if p.Source.Is4() {
		sources = lab.Forged4
	}
	return s.peer.StartFlood(s.t, lab.Flood{Packet: s.peer.Address(s.inner.Host, p), Sources: sources, Rate: rate, For: 3 * patience})
}

func (s *site) awaitDrops() {
	s.t.Helper()
	testbed.Eventually(s.t, "the flood to be dropped", func() bool { return s.status().Dropped.Packets > 500 })
}
