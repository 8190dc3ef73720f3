package wire_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

const page = "welcome"

// DIR stands for the test's folder, so that nginx writes nowhere else.
const nginxConfig = `daemon off; master_process off; pid DIR/pid;
events {}
http {
	access_log off;
	client_body_temp_path DIR; proxy_temp_path DIR; fastcgi_temp_path DIR; uwsgi_temp_path DIR; scgi_temp_path DIR;
	server { listen 80; listen [::]:80; return 200 "` + page + `"; }
}`

func startNginx(t testing.TB, host *testbed.Host) {
	t.Helper()
	startNginxWith(t, host, nginxConfig)
}

func startNginxWith(t testing.TB, host *testbed.Host, config string) {
	t.Helper()
	dir := t.TempDir()
	nginx := host.Command("nginx", "-e", "stderr", "-c", writeFile(t, strings.ReplaceAll(config, "DIR", dir)))
	nginx.Stderr = os.Stderr
	testbed.Check(t, nginx.Start())
	t.Cleanup(func() { _, _ = nginx.Process.Kill(), nginx.Wait() })
	testbed.Eventually(t, "nginx to listen", func() bool { _, err := os.Stat(dir + "/pid"); return err == nil })
}

// crowd is a host behind the peer that has an address for each visitor.
type crowd struct {
	*testbed.Host
	server netip.AddrPort
	next   int
}

// addCrowd makes the peer a router, which forwards nothing to forged addresses.
func (s *site) addCrowd(r route) *crowd {
	c := &crowd{Host: hostBehind(s.t, s.peer, "203.0.113.", "2001:db8:2::"), server: r.atInner(80)}
	c.Exec(s.t, "ip route add local 100.64.0.0/10 dev lo", "ip route add local fd64::/16 dev lo")
	testbed.Check(s.t, c.Set("ipv6/ip_nonlocal_bind", "1"))
	s.peer.Exec(s.t, "ip route add 100.64.0.0/10 via 203.0.113.2", "ip route add fd64::/16 via 2001:db8:2::2",
		"ip route add blackhole "+lab.Forged4.String(), "ip route add blackhole "+lab.Forged6.String())
	return c
}

func (s *site) hearCookies() { testbed.Check(s.t, s.host.LetXDPSend()) }

// newAddress is in a /24 or a /48 of its own.
func (c *crowd) newAddress() netip.Addr {
	c.next++
	if c.server.Addr().Is4() {
		return netip.AddrFrom4([4]byte{100, 64 + byte(c.next>>8), byte(c.next), 1})
	}
	return netip.MustParseAddr(fmt.Sprintf("fd64:0:%x::1", c.next))
}

// visit starts a curl for each visitor, a gap apart, and returns how long those took that got the page.
func (c *crowd) visit(t testing.TB, visitors int, gap, limit time.Duration) (times []time.Duration) {
	t.Helper()
	curls, outputs := make([]*lab.Cmd, visitors), make([]strings.Builder, visitors)
	for i := range curls {
		curls[i] = c.Command("curl", "--disable", "--silent", "--noproxy", "*", "--max-time", fmt.Sprint(limit.Seconds()),
			"--interface", c.newAddress().String(), "--local-port", fmt.Sprint(visitorsPort),
			"--write-out", " %{time_total}s", "http://"+c.server.String())
		curls[i].Stdout = &outputs[i]
		testbed.Check(t, curls[i].Start())
		time.Sleep(gap)
	}
	for i, curl := range curls {
		failed := curl.Wait() != nil
		if took, err := time.ParseDuration(strings.TrimPrefix(outputs[i].String(), page+" ")); !failed && err == nil {
			times = append(times, took)
		}
	}
	return times
}

// effort is what one visitor sent.
type effort struct{ syns, resets, requests int }

func efforts(frames [][]byte) map[netip.Addr]effort {
	visitors := map[netip.Addr]effort{}
	for _, data := range frames {
		f := frame.Parse(data, len(data))
		if f.Protocol != policy.TCP || f.Port != 80 {
			continue
		}
		e := visitors[f.Source]
		switch {
		case f.IsAttempt():
			e.syns++
		case f.TCPFlags&frame.RST != 0 && e.requests == 0:
			e.resets++
		case len(f.Payload) > 0:
			e.requests++
		}
		visitors[f.Source] = e
	}
	return visitors
}

const strictNAT = `table inet nat {
	chain strict { type filter hook forward priority 0; ct state invalid drop; }
	chain out { type nat hook postrouting priority srcnat
		ip saddr 100.64.0.0/10 snat ip to 198.18.0.1-198.19.255.254
		ip6 saddr fd64::/16 snat ip6 to fd65::1-fd65:ffff:ffff::1
	}
}`

// siege is nginx under examples/web.yaml, and a flood.
type siege struct {
	name  string
	place place
	flags uint8 // of the flood
	nat   bool  // the visitors are behind one that drops invalid packets
	deaf  bool  // cookies are lost
}

var sieges = []siege{
	{name: "syn", place: onHost, flags: frame.SYN},
	{name: "ack", place: onHost, flags: frame.ACK},
	{name: "syn-dnat", place: container, flags: frame.SYN},
	{name: "ack-dnat", place: container, flags: frame.ACK},
	{name: "syn-strict-nat", place: onHost, flags: frame.SYN, nat: true},
	{name: "syn-generic", place: generic, flags: frame.SYN},
	{name: "syn-no-cookies", place: onHost, flags: frame.SYN, deaf: true},
	{name: "ack-no-cookies", place: container, flags: frame.ACK, deaf: true},
}

var families = []string{"ipv4", "ipv6"}

func (g siege) build(t testing.TB, family int) (*site, *crowd) {
	s := newSite(t, g.place)
	c := s.addCrowd(s.routes()[family])
	if !g.deaf {
		s.hearCookies()
	}
	if g.nat {
		nft(t, s.peer, strictNAT)
	}
	startNginx(t, s.inner)
	if len(c.visit(t, 1, 0, patience)) == 0 { // which also finds the neighbours
		t.Fatal("nginx does not answer")
	}
	return s, c
}

// visitorsPort is the source port of every visitor, and of the flood.
const visitorsPort = 20000

// flood looks so like the visitors that only a challenge or a retry tells them apart.
func (g siege) flood(s *site, family, rate int) *testbed.Running {
	sources := [2]string{"100.0.0.0/10", "fd64:0:8000::/33"}[family]
	if g.nat {
		sources = [2]string{"198.0.0.0/12", "fd65::/16"}[family]
	}
	s.peer.Exec(s.t, "ip route add blackhole "+sources)
	r := s.routes()[family]
	p := frame.TCP(r.peer, r.inner, 80, g.flags)
	p.SourcePort, p.HopLimit, p.TCPOptions = visitorsPort, 63, make([]byte, 20)
	return s.peer.StartFlood(s.t, lab.Flood{Packet: s.peer.Address(s.inner.Host, p), Sources: netip.MustParsePrefix(sources), Rate: rate, For: 3 * patience})
}

// Linux answers a cookie with a reset, and sends its second SYN at once. Without
// a cookie that comes after a second. No other packet may need sending again.
func TestNewVisitorsGetTheirPage(t *testing.T) {
	t.Parallel()
	for _, g := range sieges {
		for family, name := range families {
			t.Run(g.name+"-"+name, func(t *testing.T) {
				t.Parallel()
				g.test(t, family)
			})
		}
	}
}

func (g siege) test(t *testing.T, family int) {
	rate, visitors := capacity, 10
	if testing.Short() { // for an emulated CPU
		rate, visitors = capacity/10, 3
	}
	s, c := g.build(t, family)
	// A busy machine bunches the visitors, and only a deep burst has room for a bunch above the flood's part.
	s.attachPolicy(exampleWithCapacity(t, "web.yaml", fmt.Sprintf("%d, burst: %d", rate, 15*rate)))
	g.flood(s, family, 50*rate)
	s.awaitDrops()
	// The limiter has seen no calm, so just after its first refusal it cannot yet tell the flood from a visitor.
	testbed.Eventually(t, "the flood to be told apart", func() bool { return s.status().Ranks[maps.Suspect].Refused > 0 })
	sent, retried := newTap(t, c.Host), 0
	// On a busy machine the flood has gaps, which visitors slip through, and bursts, which veth
	// has no room for. Under stray ACKs the SYNs have not grown, so that flood need turn no visitor away.
	for start, done := time.Now(), false; !done; {
		if time.Since(start) > 2*patience {
			t.Fatal("the flood turned too few visitors away")
		}
		lost := s.peerLink().Statistics.TxDropped
		if got := len(c.visit(t, visitors, 20*time.Second/time.Duration(rate), patience)); got != visitors {
			t.Fatalf("%d of %d visitors got their page", got, visitors)
		}
		batch := efforts(sent.take())
		if s.peerLink().Statistics.TxDropped > lost {
			continue
		}
		for visitor, e := range batch {
			retried += max(e.syns-1, 0)
			if e.syns > 0 && !g.allows(e) {
				t.Errorf("%s sent %+v", visitor, e)
			}
		}
		done = retried >= 2 || g.flags != frame.SYN
	}
	if back := s.status().CookiesBack; !g.deaf && back < retried {
		t.Errorf("%d cookies came back from %d visitors", back, retried)
	}
}

func (g siege) allows(e effort) bool {
	again := effort{syns: 2, resets: 1, requests: 1}
	if g.deaf {
		again.resets = 0
	}
	return e == again || e == effort{syns: 1, requests: 1}
}

func TestConnectionByCookieKeepsItsOptions(t *testing.T) {
	const sack, windowScaling, size = 2, 4, 16 << 20 // the first two are bits of tcpi_options
	t.Parallel()
	s := newSite(t, onHost)
	c := s.addCrowd(s.routes()[0])
	s.hearCookies()
	serve(listenTCP(t, s.host, 80, nil), sendAsked)
	s.attachPolicy(fmt.Sprintf("rules: [{name: connections, syn: true, limits: [{per: rule, rate: %d}]}]", capacity))
	siege{flags: frame.SYN}.flood(s, 0, floodRate)
	s.awaitDrops()

	var conn net.Conn
	testbed.Eventually(t, "a visitor to need a cookie", func() bool {
		conn = dialWith(t, c.Host, net.Dialer{LocalAddr: &net.TCPAddr{IP: c.newAddress().AsSlice(), Port: visitorsPort}}, "tcp", c.server)
		return s.status().CookiesBack > 0
	})
	fetch(t, conn, size)
	info := tcpInfo(t, conn)
	if info.Options&(sack|windowScaling) != sack|windowScaling || info.Rcv_ssthresh <= 1<<16 || info.Snd_mss < 1400 || info.Total_retrans != 1 {
		t.Errorf("options %#x, window %d, MSS %d, %d packets sent again", info.Options, info.Rcv_ssthresh, info.Snd_mss, info.Total_retrans)
	}
}

func TestCookiesDoNotFloodAForgedVictim(t *testing.T) {
	const perSecond = 200
	t.Parallel()
	s := newSite(t, onHost)
	s.hearCookies()
	s.attach("--capacity 1/day")
	answers := newTap(t, s.peer)
	for i, victim := range []string{"10.1.2.0/24", "3fff:1:2::/48"} {
		r, start := s.routes()[i], time.Now()
		syn := s.peer.Address(s.host.Host, frame.TCP(r.peer, r.inner, 80, frame.SYN))
		s.peer.Blast(t, lab.Flood{Packet: syn, Sources: netip.MustParsePrefix(victim), Count: 4000})
		most, cookies := int(perSecond*(1+time.Since(start).Seconds())), 0
		for _, data := range answers.take() {
			if frame.Parse(data, len(data)).TCPFlags == frame.SYN|frame.ACK {
				cookies++
				if len(data) > len(syn.Bytes()) {
					t.Fatalf("a cookie of %d bytes answered a SYN of %d", len(data), len(syn.Bytes()))
				}
			}
		}
		if cookies < perSecond/2 || cookies > most {
			t.Errorf("%s got %d cookies, want %d to %d", victim, cookies, perSecond/2, most)
		}
	}
}

// A switch sends a frame to every port when it does not know the address.
func TestCookiesComeOnlyFromAddressesThatTheHostUses(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	s.hearCookies()
	s.attach("--capacity 1/day")
	answers, r, other := newTap(t, s.peer), s.routes()[0], frame.MAC{2, 9, 9, 9, 9, 9}
	syn := s.peer.Address(s.host.Host, frame.TCP(r.peer, r.inner, 80, frame.SYN))
	syn.DestinationMAC = other
	cookies := func() (count int) {
		s.peer.Blast(t, lab.Flood{Packet: syn, Sources: lab.Forged4, Count: 100})
		for _, data := range answers.take() {
			if frame.MAC(data[6:12]) == other && frame.Parse(data, len(data)).TCPFlags == frame.SYN|frame.ACK {
				count++
			}
		}
		return count
	}
	if got := cookies(); got > 0 {
		t.Errorf("%d cookies came from another machine's address", got)
	}
	guest := s.host.Address(s.peer.Host, frame.UDP(r.inner, r.peer, 9))
	guest.SourceMAC = other
	s.host.Blast(t, lab.Flood{Packet: guest, Count: 1})
	testbed.Eventually(t, "cookies for an address that the host has sent from", func() bool { return cookies() > 0 })
}
