package wire_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// The peer's ports: one answers, one has no socket, and a firewall rejects one with ICMP.
const openPort, closedPort, rejectedPort = 443, 444, 445

// idle makes time pass for the limiter, if there is one, by moving every connection's times back.
func (s *site) idle(d time.Duration) {
	pins, _ := filepath.Glob(filepath.Join(s.host.BPFFS, "xdplimit/*/direct_connections"))
	if len(pins) == 0 {
		return
	}
	table, err := ebpf.LoadPinnedMap(pins[0], nil)
	testbed.Check(s.t, err)
	defer table.Close()
	seconds := uint32(d / time.Second)
	testbed.Check(s.t, maps.WithBytes(table, func(value []byte) error {
		blocks := bpf.View[bpf.ConnectionBlock](value)
		for block := range blocks {
			for set := range blocks[block].Sets {
				for way := range bpf.SetWays {
					if c := &blocks[block].Sets[set].Entries[way]; c.Expiry > 0 {
						c.Expiry -= min(seconds, c.Expiry-1)
						if c.State == bpf.Asking {
							c.Awaited -= uint16(seconds)
						}
					}
				}
			}
		}
		return nil
	}))
}

// life is one connection from the inner host, to which things happen at random.
type life struct {
	*site
	route
	wire   tap // at the peer
	random *rand.Rand
	story  []string
}

func (l *life) tell(format string, args ...any) {
	l.story = append(l.story, fmt.Sprintf(format, args...))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (l *life) idleUpTo(longest time.Duration) {
	d := min(longest, pick(l.random, 6*time.Second, 80*time.Second, 3*time.Hour, 72*time.Hour))
	l.tell("idle for %s", d)
	l.idle(d)
}

const forever = 1000 * time.Hour

// cause leaves out the ports, which differ from run to run.
func cause(err error) error {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		return errno
	}
	return err
}

func (l *life) refused(network string) error {
	port := pick[uint16](l.random, closedPort, rejectedPort)
	l.tell("%s to port %d", network, port)
	return l.site.inner.Do(func() error {
		conn, err := net.DialTimeout(network, l.atPeer(port).String(), patience)
		if err != nil {
			return err
		}
		defer conn.Close()
		ask(l.t, conn, 1)
		return readOne(conn)
	})
}

func readOne(conn net.Conn) error {
	_, err := conn.Read(make([]byte, 1))
	return err
}

// carry sends a burst, and waits until it is read and acknowledged.
func (l *life) carry(from, to net.Conn) error {
	size := pick[int64](l.random, 1, 1000, 30000)
	if _, err := from.Write(make([]byte, size)); err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, to, size); err != nil {
		return err
	}
	l.awaitAcknowledgement(from)
	return nil
}

func (l *life) awaitAcknowledgement(conn net.Conn) {
	testbed.Eventually(l.t, "an acknowledgement", func() bool { return tcpInfo(l.t, conn).Unacked == 0 })
}

func nextSequence(t testing.TB, conn net.Conn) (next uint32) {
	const sendQueue = 2
	raw, err := conn.(*net.TCPConn).SyscallConn()
	testbed.Check(t, err)
	testbed.Check(t, withSocket(func(fd int) error {
		set := func(option, value int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, value) }
		errEnter := errors.Join(set(unix.TCP_REPAIR, unix.TCP_REPAIR_ON), set(unix.TCP_REPAIR_QUEUE, sendQueue))
		number, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUEUE_SEQ)
		next = uint32(number)
		return errors.Join(errEnter, err, set(unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP))
	})("", "", raw))
	return next
}

// disturb does what an open connection lives through.
func (l *life) disturb(inner, peer net.Conn) {
	segment := l.site.peer.Address(l.site.inner.Host, l.junkACK(openPort, portOf(inner)))
	switch l.random.IntN(4) {
	case 0, 1:
		stray := segment
		stray.Flags = pick[uint8](l.random, frame.RST, frame.RST, frame.RST|frame.ACK, frame.ACK)
		stray.Seq = nextSequence(l.t, peer) + pick[uint32](l.random, 1<<30, 1<<31, 123456789)
		count := pick(l.random, 1, 50)
		l.tell("%d stray segments with the flags %#x", count, stray.Flags)
		l.wire.send(l.t, stray.Bytes(), count)
	case 2:
		l.tell("keepalives from the peer")
		keepalive := segment
		keepalive.Seq, keepalive.Ack = nextSequence(l.t, peer)-1, nextSequence(l.t, inner)
		for range 20 {
			l.idle(15 * time.Second)
			before := tcpInfo(l.t, peer).Segs_in
			l.wire.send(l.t, keepalive.Bytes(), 1)
			testbed.Eventually(l.t, "the answer to a keepalive", func() bool { return tcpInfo(l.t, peer).Segs_in > before })
		}
	}
	l.idleUpTo(forever)
}

func (l *life) overTCP(listener net.Listener) error {
	inner, peer := l.connectOut(listener, l.route)
	defer inner.Close()
	l.awaitAcknowledgement(peer)
	halfClosed := false
	for range 1 + l.random.IntN(3) {
		if !halfClosed && l.random.IntN(3) == 0 {
			l.tell("half-close")
			halfClosed = true
			testbed.Check(l.t, inner.(*net.TCPConn).CloseWrite())
			l.awaitAcknowledgement(inner)
		}
		l.disturb(inner, peer)
		from, to := peer, inner
		if !halfClosed && l.random.IntN(4) == 0 {
			from, to = inner, peer
		}
		l.tell("data, from the peer: %t", from == peer)
		if err := l.carry(from, to); err != nil {
			return err
		}
	}
	l.disturb(inner, peer)
	switch ending := l.random.IntN(3); {
	case ending == 0:
		l.tell("reset by the peer")
		reset(peer)
	case ending == 1 && !halfClosed:
		l.tell("reset by the host")
		reset(inner)
		return readOne(peer)
	default:
		l.tell("closed by the peer")
		peer.Close()
	}
	return readOne(inner)
}

// overUDP keeps a guest's idles within conntrack's, since the host cannot see its sockets.
func (l *life) overUDP(server *net.UDPConn) error {
	longest := forever
	if l.site.inner != l.host {
		longest = 25 * time.Second
	}
	var client *net.UDPConn
	var port uint16
	for range 1 + l.random.IntN(3) {
		connected := l.random.IntN(2) == 0
		l.tell("a UDP socket, connected: %t, on the old port: %t", connected, port != 0)
		if connected {
			client = dialWith(l.t, l.site.inner, net.Dialer{LocalAddr: &net.UDPAddr{Port: int(port)}}, "udp", l.atPeer(openPort)).(*net.UDPConn)
			ask(l.t, client, 1)
		} else {
			client = listenUDP(l.t, l.site.inner, port)
			sendTo(l.t, client, l.atPeer(openPort))
		}
		port = portOf(client)
		_, asker, err := server.ReadFromUDPAddrPort(make([]byte, 16))
		if err != nil {
			return err
		}
		for range 2 {
			for range window {
				sendTo(l.t, server, asker)
			}
			receiveDatagrams(l.t, client, window, len("hello"))
			l.idleUpTo(longest / 2)
		}
		client.Close()
		l.awaitFree(port)
	}
	return nil
}

// awaitFree waits for a closed UDP socket to go. A command that another test is starting holds a copy for a moment.
func (l *life) awaitFree(port uint16) {
	testbed.Eventually(l.t, "the port to be free", func() (free bool) {
		l.site.inner.In(l.t, func() error {
			v4, err4 := os.ReadFile("/proc/thread-self/net/udp")
			v6, err6 := os.ReadFile("/proc/thread-self/net/udp6")
			free = !strings.Contains(string(v4)+string(v6), fmt.Sprintf(":%04X ", port))
			return errors.Join(err4, err6)
		})
		return free
	})
}

// live returns how each of the seed's connections ends.
func (s *site) live(seed uint64, count int) (endings []string) {
	listener, server := listenTCP(s.t, s.peer, openPort, nil), listenUDP(s.t, s.peer, openPort)
	nft(s.t, s.peer, fmt.Sprintf("table inet wall { chain in { type filter hook input priority 0; th dport %d reject with icmpx admin-prohibited; }; }", rejectedPort))
	testbed.Check(s.t, errors.Join(s.inner.Set("ipv4/tcp_invalid_ratelimit", "0"), s.peer.Set("ipv4/icmp_ratelimit", "0"), s.peer.Set("ipv6/icmp/ratelimit", "0")))
	var l *life
	wire := newTap(s.t, s.peer)
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the last connection, to %s: %s", l.route.peer, strings.Join(l.story, "; "))
		}
	}()
	for i := range count {
		l = &life{site: s, route: s.routes()[i%2], wire: wire, random: rand.New(rand.NewPCG(seed, uint64(i)))}
		var err error
		switch i / 2 % 6 {
		case 0:
			err = l.refused("tcp")
		case 1:
			err = l.refused("udp")
		case 2:
			err = l.overUDP(server)
		default:
			err = l.overTCP(listener)
		}
		endings = append(endings, fmt.Sprintf("to %s: %s: %v", l.route.peer, strings.Join(l.story, "; "), cause(err)))
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.t.Fatal(err)
		}
	}
	return endings
}

func TestConnectionsEndAsWithNoLimiter(t *testing.T) {
	const connections = 36
	t.Parallel()
	for seed, p := range []place{onHost, container, bridged} {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			want := newSite(t, p).live(uint64(seed), connections)
			s := newSite(t, p)
			s.attachPolicy(closed)
			for i, got := range s.live(uint64(seed), connections) {
				if got != want[i] {
					t.Errorf("with the limiter\n\t%s\nand without\n\t%s", got, want[i])
				}
			}
		})
	}
}
