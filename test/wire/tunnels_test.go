package wire_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	limiter "github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// A tunnel joins a site's host and its peer, by a device of that name on each.
type tunnel struct {
	name     string
	dig      func(s *site, name string)
	families []int
}

var tun = tunnel{"tun7", digTun, []int{4, 6}}

// digTun copies packets between two tun devices, as a VPN's programs would.
func digTun(s *site, name string) {
	var ends []*os.File
	for _, host := range []*testbed.Host{s.host, s.peer} {
		device := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: name, TxQLen: 4096}, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1}
		host.In(s.t, func() error { return netlink.LinkAdd(device) })
		s.t.Cleanup(func() { device.Fds[0].Close() })
		ends = append(ends, device.Fds[0])
	}
	for i, from := range ends {
		go func() {
			packet := make([]byte, 1<<16)
			for n, err := from.Read(packet); err == nil; n, err = from.Read(packet) {
				_, _ = ends[1-i].Write(packet[:n]) // fails while that end is down
			}
		}()
	}
}

const innerClients = 4

// innerAddress is the host's for 1, and a client's from 2 on.
func innerAddress(tunnel, family, n int) netip.Prefix {
	if family == 4 {
		return netip.MustParsePrefix(fmt.Sprintf("10.%d.0.%d/24", tunnel, n))
	}
	return netip.MustParsePrefix(fmt.Sprintf("fd00:%d:%d::1/32", tunnel, n))
}

func (s *site) dig(tunnels []tunnel) (names string) {
	for i, tn := range tunnels {
		tn.dig(s, tn.name)
		s.host.Exec(s.t, "ip link set "+tn.name+" up")
		s.peer.Exec(s.t, "ip link set "+tn.name+" up")
		for _, family := range tn.families {
			testbed.Check(s.t, s.host.AddAddress(tn.name, innerAddress(i, family, 1)))
			for n := range innerClients {
				testbed.Check(s.t, s.peer.AddAddress(tn.name, innerAddress(i, family, 2+n)))
			}
		}
		names += " " + tn.name
	}
	return names
}

func (s *site) dialFrom(network string, from netip.Addr, to netip.AddrPort) net.Conn {
	s.t.Helper()
	var local net.Addr = &net.UDPAddr{IP: from.AsSlice()}
	if network == "tcp" {
		local = &net.TCPAddr{IP: from.AsSlice()}
	}
	return dialWith(s.t, s.peer, net.Dialer{LocalAddr: local}, network, to)
}

// limitsInside filters the tunnels and the interface that carries them, with one limiter, which is slow to load in a VM.
func limitsInside(t *testing.T, tunnels ...tunnel) *site {
	s := newSite(t, onHost)
	s.run("attach eth0" + s.dig(tunnels) + " --rate 50/day --capacity 1M/s")
	sink := s.host.Listen(t, 9000)
	s.serveDownloads()
	var l *limiter.Limiter
	s.host.In(t, func() (err error) { l, err = limiter.Open(s.host.BPFFS); return err })
	defer l.Close()
	watcher, err := l.Watch(limiter.Interest{SkipPassed: true})
	testbed.Check(t, err)
	defer watcher.Close()

	for i, tn := range tunnels {
		for _, family := range tn.families {
			address := func(n int) netip.Addr { return innerAddress(i, family, n).Addr() }
			before := s.status().Dropped.Packets
			fetch(t, s.dial("tcp", netip.AddrPortFrom(address(2), 443)), largeFile/4)
			if dropped := s.status().Dropped.Packets - before; dropped > 0 {
				t.Errorf("%s, IPv%d: a download lost %d packets", tn.name, family, dropped)
			}
			s.wantOnlyTheLoudLimited(sink, watcher, address)
		}
	}
	return s
}

// wantOnlyTheLoudLimited takes the inner addresses by number.
func (s *site) wantOnlyTheLoudLimited(sink *lab.Sink, watcher *limiter.Watcher, address func(int) netip.Addr) {
	t, loud := s.t, address(3)
	testbed.Check(t, watcher.Read(func(limiter.Sample) {}))
	for n, count := range []int{150, 40, 40} {
		conn := s.dialFrom("udp", address(3+n), netip.AddrPortFrom(address(1), 9000))
		for range count {
			_, err := conn.Write([]byte("hello"))
			testbed.Check(t, err)
			time.Sleep(100 * time.Microsecond)
		}
	}
	arrived, sampled := lab.Counts{}, false
	testbed.Eventually(t, fmt.Sprint("the quiet clients beside ", loud), func() bool {
		for source, count := range sink.Take() {
			arrived[source] += count
		}
		return arrived[address(4)] == 40 && arrived[address(5)] == 40
	})
	testbed.Check(t, watcher.Read(func(s limiter.Sample) {
		sampled = sampled || s.Source == loud && s.Port == 9000 && s.Reason == maps.Source
	}))
	if arrived[loud] != 50 || !sampled {
		t.Errorf("%d of 150 packets from %s arrived, want 50; its drops were sampled: %t", arrived[loud], loud, sampled)
	}
}

func TestClientsBehindTunAreLimitedOneByOne(t *testing.T) {
	t.Parallel()
	s := limitsInside(t, tun)
	for _, want := range []string{"no SYN cookies", "does not delay", "outer packets"} {
		if got := s.host.Try(t, "doctor", tun.name).Stdout; !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("doctor does not say %q:\n%s", want, got)
		}
	}
}

func TestGuardSeesASessionInAFilteredTunnel(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	s.run("attach" + s.dig([]tunnel{tun}) + " --rate 1000/s")
	listenTCP(t, s.host, 22, nil)
	server, client := innerAddress(0, 4, 1).Addr(), innerAddress(0, 4, 2).Addr()
	session := s.dialFrom("tcp", client, netip.AddrPortFrom(server, 22))
	testbed.Eventually(t, "the session to open", func() bool { return strings.Contains(s.host.Exec(t, "ss -tn state established"), client.String()) })
	ban := s.host.Xdplimit(t, "ban", client.String())
	ban.Env = append(ban.Env, fmt.Sprintf("SSH_CONNECTION=%s %d %s 22", client, portOf(session), server))
	if got := testbed.Finish(t, ban); got.Status == 0 || !strings.Contains(got.Stderr, "--force") {
		t.Errorf("banning the session's own address: %+v", got)
	}
}
