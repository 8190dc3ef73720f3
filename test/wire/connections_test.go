package wire_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const twoConnections = "rules: [{name: web, ports: [80], connections: 2}]"

// serveUntilTold answers like sendAsked, but closes when it is asked for nothing, and resets when asked for one byte.
func serveUntilTold(conn net.Conn) {
	for size := make([]byte, 4); ; {
		if _, err := io.ReadFull(conn, size); err != nil || size[3] == 0 {
			return
		} else if size[3] == 1 {
			_ = conn.(*net.TCPConn).SetLinger(0)
			return
		}
		_, _ = conn.Write(make([]byte, size[3]))
	}
}

func (s *site) connect(r route) net.Conn {
	s.t.Helper()
	conn := s.dialFrom("tcp", r.peer, r.atInner(80))
	fetch(s.t, conn, 10)
	return conn
}

func (s *site) whySYN(r route) string {
	s.t.Helper()
	return s.host.Run(s.t, "why", r.peer.String(), "--port", "80", "--syn")
}

func (s *site) wantFull(r route) {
	s.t.Helper()
	before := s.status().Reasons["connections"].Packets
	s.blast(frame.TCP(r.peer, r.inner, 80, frame.SYN), 3)
	testbed.Eventually(s.t, "SYNs to be dropped", func() bool { return s.status().Reasons["connections"].Packets >= before+3 })
}

func TestEachWayOfEndingAConnectionMakesRoom(t *testing.T) {
	eachSite(t, usualPlaces, func(t *testing.T, s *site) {
		serve(listenTCP(t, s.inner, 80, nil), serveUntilTold)
		s.attachPolicy(twoConnections)
		for _, r := range s.routes() {
			forged := frame.TCP(r.peer, r.inner, 80, frame.SYN)
			for forged.SourcePort = 1000; forged.SourcePort < 1010; forged.SourcePort++ {
				s.blast(forged, 1)
				s.blast(r.junkACK(forged.SourcePort, 80), 1)
			}
			s.connect(r)
			for _, end := range []func(net.Conn){
				func(conn net.Conn) { conn.Close() },
				func(conn net.Conn) { _, _ = conn.(*net.TCPConn).SetLinger(0), conn.Close() },
				func(conn net.Conn) { ask(t, conn, 0); _, _ = io.ReadAll(conn) },
				func(conn net.Conn) { ask(t, conn, 1); _, _ = io.ReadAll(conn) },
			} {
				second := s.connect(r)
				s.wantFull(r)
				end(second)
			}
			s.connect(r)
		}
	})
}

// holdIdle opens connections until one fails. Each begins a request, or nginx would close it to make room.
func holdIdle(t testing.TB, from *testbed.Host, source netip.Addr, to netip.AddrPort, most int) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: source.AsSlice()}, Timeout: 500 * time.Millisecond}
	for range most {
		var conn net.Conn
		if from.Do(func() (err error) { conn, err = dialer.Dial("tcp", to.String()); return err }) != nil {
			return
		}
		t.Cleanup(func() { conn.Close() })
		_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\n") // a full server has closed it
	}
}

func TestSYNsSentAtOnceOpenNoMore(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy string
		most   int
	}{
		"few":                  {twoConnections, 2},
		"many":                 {"rules: [{name: web, connections: 70}]", 70},
		"in the rule for SYNs": {"rules: [{name: syn, ports: [80], syn: true, connections: 3}]", 3},
		"after that rule":      {"rules: [{name: syn, syn: true, limits: [1000/s]}, {name: web, ports: [80], connections: 3}]", 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, onHost)
			r := s.routes()[0]
			var accepted atomic.Int64
			serve(listenTCP(t, s.host, 80, nil), func(conn net.Conn) { accepted.Add(1); _, _ = io.Copy(io.Discard, conn) })
			s.attachPolicy(c.policy)
			// No handshake can end until every SYN is in. The SYN-ACKs are sent again after a second.
			nft(t, s.peer, "table inet hold { chain in { type filter hook input priority 0; tcp sport 80 drop; }; }")
			for range c.most + 10 {
				s.startConnecting(r.atInner(80))
			}
			s.peer.Exec(t, "nft delete table inet hold")
			testbed.Eventually(t, "the handshakes to end", func() bool {
				return s.status().Reasons["connections"].Packets >= 10 && accepted.Load() >= int64(c.most)
			})
			if got := accepted.Load(); got != int64(c.most) {
				t.Errorf("the server got %d connections, want %d", got, c.most)
			}
			if why := s.whySYN(r); !strings.HasPrefix(why, "drop (connections)") || !strings.Contains(why, fmt.Sprint(c.most, " open connections")) {
				t.Errorf("why says:\n%s", why)
			}
		})
	}
}

// startConnecting does not wait for the handshake.
func (s *site) startConnecting(to netip.AddrPort) {
	s.peer.In(s.t, func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			s.t.Cleanup(func() { unix.Close(fd) })
			_ = unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}) // it is in progress
		}
		return err
	})
}

func TestOlderConnectionsAreCountedButNotCut(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	r := s.routes()[0]
	serve(listenTCP(t, s.host, 80, nil), serveUntilTold)
	older := []net.Conn{s.connect(r), s.connect(r), s.connect(r), s.connect(r)}
	s.attachPolicy(twoConnections)
	for _, conn := range older {
		fetch(t, conn, 10)
	}
	if dropped := s.status().Dropped.Packets; dropped > 0 {
		t.Errorf("%d of their packets were dropped", dropped)
	}
	s.wantFull(r)
}

// serveFindably serves port 80 and reports the peers that it loses. A process makes its namespace one that can be found.
func (s *site) serveFindably() (ended chan string) {
	process := s.inner.Command("sleep", "600")
	testbed.Check(s.t, process.Start())
	s.t.Cleanup(func() { _ = process.Process.Kill(); _ = process.Wait() })
	ended = make(chan string, 2)
	serve(listenTCP(s.t, s.inner, 80, nil), func(conn net.Conn) { serveUntilTold(conn); ended <- conn.RemoteAddr().String() })
	return ended
}

func TestABanResetsOnlyTheConnectionsThatItStops(t *testing.T) {
	behindBridge := place{"container-on-bridge", func(s *site) {
		s.addContainer("")
		s.host.Exec(s.t, "ip address flush dev inside", "ip link add docker0 up type bridge mcast_snooping 0", "ip link set inside master docker0")
		addAddresses(s.t, s.host.Namespace, "docker0", "172.17.0.1/24", "fd17::1/64")
	}}
	eachSite(t, append([]place{behindBridge}, usualPlaces...), func(t *testing.T, s *site) {
		ended := s.serveFindably()
		v4, v6 := s.routes()[0], s.routes()[1]
		s.attachPolicy("allow: [" + v6.peer.String() + "]")
		wantLost := func(conn net.Conn) {
			testbed.Eventually(t, "the server to lose a connection", func() bool { return len(ended) > 0 })
			if got := <-ended; got != conn.LocalAddr().String() {
				t.Errorf("the server lost %s", got)
			}
		}
		banned, allowed := s.connect(v4), s.connect(v6)
		s.run(fmt.Sprintf("ban %s %s --force", v4.peer, v6.peer))
		wantLost(banned)
		fetch(t, allowed, 10)

		s.run(fmt.Sprintf("allow --remove %s --force", v6.peer))
		s.run(fmt.Sprintf("ban %s --force", v6.peer))
		wantLost(allowed)
	})
}

func TestABanSparesAContainerThatIsReachedAnotherWay(t *testing.T) {
	ownLink := place{"own-link", func(s *site) {
		s.inner = hostBehind(s.t, s.host, "172.17.0.", "fd17::")
		testbed.Check(s.t, lab.Veth(s.inner.Namespace, "eth1", s.peer.Namespace, "eth1"))
	}}
	otherBridge := place{"other-bridge", func(s *site) {
		s.inner = hostBehind(s.t, s.host, "172.17.0.", "fd17::")
		testbed.Check(s.t, lab.Veth(s.host.Namespace, "eth1", s.peer.Namespace, "eth1"))
		testbed.Check(s.t, lab.Veth(s.host.Namespace, "tap1", s.inner.Namespace, "eth1"))
		s.host.Exec(s.t, "ip link add br1 up type bridge", "ip link set eth1 master br1", "ip link set tap1 master br1")
	}}
	eachSite(t, []place{ownLink, otherBridge}, func(t *testing.T, s *site) {
		addAddresses(t, s.inner.Namespace, "eth1", "203.0.113.1/24")
		addAddresses(t, s.peer.Namespace, "eth1", "203.0.113.2/24")
		s.serveFindably()
		s.attachPolicy("rules: []")
		conn := s.connect(route{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.2")})
		s.run("ban 203.0.113.2")
		fetch(t, conn, 10)
	})
}

// idleBots returns how many visitors get their page from an nginx that has room for five connections a bot.
func idleBots(t testing.TB, policy string, bots, visitors int) int {
	s := newSite(t, onHost)
	startNginxWith(t, s.host, strings.Replace(nginxConfig, "events {}", fmt.Sprintf("worker_rlimit_nofile 8192; events { worker_connections %d; }", 5*bots), 1))
	c := s.addCrowd(s.routes()[0])
	s.attachPolicy(policy)
	var attacking sync.WaitGroup
	for range bots {
		bot := c.newAddress()
		attacking.Go(func() { holdIdle(t, c.Host, bot, c.server, 10) })
	}
	attacking.Wait()
	return len(c.visit(t, visitors, time.Millisecond, patience))
}

func TestVisitorsAreServedBesideIdleBots(t *testing.T) {
	t.Parallel()
	if served := idleBots(t, "rules: [{name: web, ports: [80], connections: 4}]", 30, 10); served != 10 {
		t.Errorf("%d of 10 visitors were served", served)
	}
}

// BenchmarkIdleBots has 300 bots try to hold ten connections each.
func BenchmarkIdleBots(b *testing.B) {
	for name, policy := range map[string]string{"unlimited": "rules: []", "connections=4": "rules: [{name: web, ports: [80], connections: 4}]"} {
		b.Run(name, func(b *testing.B) {
			b.ReportMetric(float64(idleBots(b, policy, 300, 100)), "served-%")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkVanishedClient times how long a connection counts after the server has given up on it in silence.
func BenchmarkVanishedClient(b *testing.B) {
	s := newSite(b, onHost)
	r := s.routes()[0]
	givesUp := withSocket(func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 1000) })
	listener := listenTCP(b, s.host, 80, givesUp)
	s.attachPolicy("rules: [{name: web, ports: [80], connections: 1}]")
	dialWith(b, s.peer, net.Dialer{KeepAlive: -1}, "tcp", r.atInner(80))
	conn, err := listener.Accept()
	testbed.Check(b, err)
	defer conn.Close()
	nft(b, s.peer, "table inet gone { chain in { type filter hook input priority 0; tcp sport 80 drop; }; }")
	_, err = io.WriteString(conn, page)
	testbed.Check(b, err)
	start := time.Now()
	for !strings.HasPrefix(s.whySYN(r), "pass") {
		if time.Sleep(3 * time.Second); time.Since(start) > 3*time.Minute {
			b.Fatal("the connection still counts")
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(start).Seconds(), "s")
}
