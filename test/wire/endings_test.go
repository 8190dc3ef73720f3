package wire_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// few is the most packets that may pass as replies where no connection is open.
const few = 16

// wantNoFavour floods with a packet, in bursts that give the host time to answer.
func (s *site) wantNoFavour(p frame.Packet, why string) {
	s.t.Helper()
	before := s.status()
	for _, packets := range []int{4, 4, 92, 200} {
		s.blast(p, packets)
	}
	after := s.status()
	if replies, dropped := after.replies()-before.replies(), after.Dropped.Packets-before.Dropped.Packets; replies > few || dropped < 200 {
		s.t.Errorf("of 300 packets from %s port %d to port %d, %d passed as replies and %d were dropped", p.Source, p.SourcePort, p.Port, replies, dropped)
	}
	s.wantWhy(p, why)
}

func awaitEOF(t testing.TB, conn net.Conn) {
	t.Helper()
	_, err := io.Copy(io.Discard, conn)
	testbed.Check(t, err)
}

func reset(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0) // it is open
	conn.Close()
}

// endings are the ways in which a connection ends, by what each end does.
var endings = map[string]func(t testing.TB, inner, peer net.Conn){
	"closed here first":   func(t testing.TB, inner, peer net.Conn) { inner.Close(); awaitEOF(t, peer); peer.Close() },
	"closed there first":  func(t testing.TB, inner, peer net.Conn) { peer.Close(); awaitEOF(t, inner); inner.Close() },
	"closed only here":    func(t testing.TB, inner, peer net.Conn) { inner.Close(); awaitEOF(t, peer); acknowledge(t, peer) },
	"reset by the host":   func(_ testing.TB, inner, _ net.Conn) { reset(inner) },
	"reset from the peer": func(_ testing.TB, _, peer net.Conn) { reset(peer) },
}

// acknowledge sends an acknowledgement that the kernel was delaying.
func acknowledge(t testing.TB, conn net.Conn) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	testbed.Check(t, err)
	testbed.Check(t, withSocket(func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })("", "", raw))
	time.Sleep(100 * time.Millisecond) // a half-closed socket delays it even so
}

// connectOut returns both ends of a connection that the inner host opened to port 443.
func (s *site) connectOut(listener net.Listener, r route) (inner, peer net.Conn) {
	s.t.Helper()
	inner = s.dial("tcp", r.atPeer(443))
	peer, err := listener.Accept()
	testbed.Check(s.t, err)
	s.t.Cleanup(func() { peer.Close() })
	ask(s.t, peer, 0)
	receive(s.t, inner, 4)
	return inner, peer
}

func TestRepliesEndWithTheConnection(t *testing.T) {
	eachSite(t, []place{onHost, container, bridged}, func(t *testing.T, s *site) {
		listener := listenTCP(t, s.peer, 443, nil)
		serveDatagrams(listenUDP(t, s.peer, 53), 1, 100)
		s.attachPolicy(closed)
		for _, r := range s.routes() {
			for name, end := range endings {
				inner, peer := s.connectOut(listener, r)
				t.Logf("port %d is %s", portOf(inner), name)
				end(t, inner, peer)
				s.wantNoFavour(r.junkACK(443, portOf(inner)), "drop action")
			}
			udp := s.dial("udp", r.atPeer(53))
			ask(t, udp, 1)
			receiveDatagrams(t, udp, 1, 100)
			s.wantNoFavour(r.udp(54, portOf(udp)), "drop action")
			udp.Close()
			s.wantNoFavour(r.udp(53, portOf(udp)), "drop action")
		}
	})
}

// The limiter has not seen these end, and the first junk is within the limit, so it gets an ACK.
func TestJunkDoesNotReopenAClosedConnection(t *testing.T) {
	eachSite(t, usualPlaces, func(t *testing.T, s *site) {
		listener := listenTCP(t, s.peer, 443, nil)
		var junk []frame.Packet
		for _, r := range s.routes() {
			inner, peer := s.connectOut(listener, r)
			endings["closed here first"](t, inner, peer)
			junk = append(junk, r.junkACK(443, portOf(inner)))
		}
		nft(t, s.peer, "table inet deaf { chain in { type filter hook input priority 0; tcp dport 443 drop; }; }")
		s.attach("--rate 20/day")
		for _, packet := range junk {
			s.wantNoFavour(packet, "drop source")
		}
	})
}

func TestSpeakingFirstFromAServedPortLiftsNoBan(t *testing.T) {
	const sip, ephemeral = 5060, 40000
	for _, c := range []struct {
		place
		port  uint16
		names string
	}{{onHost, sip, ""}, {onHost, ephemeral, ""}, {container, sip, "ports: [5060],"}, {bridged, ephemeral, "ports: [40000],"}} {
		t.Run(fmt.Sprint(c.name, "-", c.port), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.place)
			nft(t, s.host, "table inet filter { chain in { type filter hook input priority 0; ct state established accept; }; }")
			server := listenUDP(t, s.inner, c.port)
			serveDatagrams(server, 1, 100)
			listenUDP(t, s.peer, sip)
			s.attachPolicy("rules: [{name: sip, " + c.names + " limits: [{rate: 1/day}], ban: {after: 5, within: 1m, for: 1h}}]")
			for _, r := range s.routes() {
				s.blast(r.udp(sip+1, c.port), 50)
				sendTo(t, server, r.atPeer(sip))
				s.wantNoFavour(r.udp(sip, c.port), "drop ban")
			}
		})
	}
}

// This server ignores junk, so nothing has shown that its port is served.
func TestSilentGuestSpeakingFirstLiftsNoBan(t *testing.T) {
	const sip = 5060
	eachSite(t, []place{container, bridged}, func(t *testing.T, s *site) {
		server := listenUDP(t, s.inner, sip)
		listenUDP(t, s.peer, sip)
		s.attachPolicy("rules: [{name: default, limits: [{rate: 1/day}], ban: {after: 5, within: 1m, for: 1h}}]")
		for _, r := range s.routes() {
			s.blast(r.udp(sip+1, sip), 50)
			sendTo(t, server, r.atPeer(sip))
			s.wantNoFavour(r.udp(sip, sip), "drop ban")
		}
	})
}

func TestNamingAGuestsPortEndsItsReplies(t *testing.T) {
	const port = 40000
	t.Parallel()
	s := newSite(t, bridged)
	server := listenUDP(t, s.inner, port)
	listenUDP(t, s.peer, 5060)
	s.attach("--rate 1/day")
	r := s.routes()[0]
	sendTo(t, server, r.atPeer(5060))
	s.run("apply " + writeFile(t, "rules: [{name: game, ports: [40000], limits: [1/day]}]"))
	time.Sleep(1100 * time.Millisecond) // a flow is judged once a second
	sendTo(t, server, r.atPeer(5060))
	s.wantNoFavour(r.udp(5060, port), "drop source")
}

// By its ports, this flow looks like a download that began before the limiter was attached.
func TestGuestsServerAtAHighPortIsLimited(t *testing.T) {
	const port = 61000
	eachSite(t, []place{container, routed, bridged}, func(t *testing.T, s *site) {
		serveDatagrams(listenUDP(t, s.inner, port), 1, 100)
		s.attach("--rate 20/day")
		for _, r := range s.routes() {
			exchange := func(conn net.Conn) {
				ask(t, conn, 1)
				receiveDatagrams(t, conn, 1, 100)
			}
			flooder := dialWith(t, s.peer, net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(r.atPeer(2000))}, "udp", r.atInner(port))
			exchange(flooder)
			if s.inner.IPv4 != s.host.IPv4 { // without NAT, only an ordinary client shows that it is a server
				exchange(dialWith(t, s.peer, net.Dialer{}, "udp", r.atInner(port)))
				time.Sleep(1100 * time.Millisecond) // a flow is judged once a second
				exchange(flooder)
			}
			s.wantNoFavour(r.udp(2000, port), "drop source")
		}
	})
}

func TestBanByHandHoldsAgainstReplies(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	s.serveDownloads()
	s.attach("--rate 100/s")
	for _, r := range s.routes() {
		tcp, udp := s.dial("tcp", r.atPeer(443)), s.dial("udp", r.atPeer(443))
		fetch(t, tcp, 1)
		fetchOverUDP(t, udp)
		s.run("ban --force --for 1h " + r.peer.String())
		s.wantNoFavour(r.junkACK(443, portOf(tcp)), "drop ban")
		s.wantNoFavour(r.udp(443, portOf(udp)), "drop ban")
	}
}

// Their ports make these look like connections that the host opened.
func TestAcceptedConnectionsAreNeverReplies(t *testing.T) {
	const served, proxied, proxy = 40000, 40001, 3128
	t.Parallel()
	s := newSite(t, onHost)
	transparent := withSocket(func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_TRANSPARENT, 1) })
	serve(listenTCP(t, s.host, proxy, transparent), sendAsked)
	nft(t, s.host, fmt.Sprintf("table inet proxy { chain in { type filter hook prerouting priority mangle; tcp dport %d tproxy to :%d; }; }", proxied, proxy))

	var conns []net.Conn
	connect := func() {
		listener := listenTCP(t, s.host, served, nil)
		defer listener.Close()
		serve(listener, sendAsked)
		for _, r := range s.routes() {
			for _, port := range []uint16{served, proxied} {
				from := net.TCPAddrFromAddrPort(r.atPeer(uint16(2000 + len(conns))))
				conns = append(conns, dialWith(t, s.peer, net.Dialer{LocalAddr: from}, "tcp", r.atInner(port)))
				fetch(t, conns[len(conns)-1], 1)
			}
		}
	}
	connect()
	s.attach("--rate 1000/s")
	connect()
	for _, conn := range conns {
		fetch(t, conn, 1)
		fetch(t, conn, 1)
	}
	if replies := s.status().replies(); replies > 0 {
		t.Errorf("%d packets passed as replies", replies)
	}
	s.run("apply --force " + writeFile(t, closed))
	for _, conn := range conns {
		from, to := netip.MustParseAddrPort(conn.LocalAddr().String()), netip.MustParseAddrPort(conn.RemoteAddr().String())
		s.wantWhy(route{to.Addr(), from.Addr()}.junkACK(from.Port(), to.Port()), "drop action")
	}
}

func TestReflectedFragmentsFollowTheirFirst(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	reflector := listenUDP(t, s.peer, 389)
	s.attachPolicy("rules: [{name: cldap, protocol: udp, source_ports: [389], action: drop}]")
	for _, r := range s.routes() {
		for range 20 {
			_, err := reflector.WriteToUDPAddrPort(make([]byte, 4000), r.atInner(40000))
			testbed.Check(t, err)
		}
	}
	testbed.Eventually(t, "three fragments of each to be dropped", func() bool { return s.status().Dropped.Packets == 2*20*3 })
}

// A firewall hides the host's resets, and the junk has the very number that the host expected.
func TestJunkInSequenceGainsLittleAfterAnEnd(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	listener := listenTCP(t, s.peer, 443, nil)
	nft(t, s.host, "table inet wall { chain in { type filter hook input priority 0; tcp sport 443 ip length 77 drop; tcp sport 443 ip6 length 37 drop; }; }")
	s.attachPolicy(closed)
	for _, r := range s.routes() {
		for _, name := range []string{"closed here first", "closed there first", "reset by the host", "reset from the peer"} {
			inner, peer := s.connectOut(listener, r)
			junk := r.junkACK(443, portOf(inner))
			junk.Seq = nextSequence(t, peer)
			if junk.Payload = make([]byte, 37); r.peer.Is6() {
				junk.Payload = junk.Payload[:17]
			}
			acknowledge(t, inner)
			endings[name](t, inner, peer)
			s.wantReplies("junk once "+name, junk, 0, few)
			s.idle(time.Minute)
			s.wantReplies("later junk once "+name, junk, 0, 0)
		}
	}
}

// Its port looks like a client's, and it has answered nobody.
func TestSilentServerSpeakingFirstLiftsNoBan(t *testing.T) {
	const sip, port = 5060, 40000
	t.Parallel()
	s := newSite(t, onHost)
	server := listenUDP(t, s.host, port)
	listenUDP(t, s.peer, sip)
	s.attachPolicy("rules: [{name: default, limits: [{rate: 1/day}], ban: {after: 5, within: 1m, for: 1h}}]")
	for _, r := range s.routes() {
		s.blast(r.udp(sip+1, port), 50)
		sendTo(t, server, r.atPeer(sip))
		s.wantNoFavour(r.udp(sip, port), "drop ban")
	}
}
