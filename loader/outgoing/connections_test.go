package outgoing

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

func (b *bed) open() (found []maps.Connection) {
	b.In(b.t, func() (err error) { found, err = OpenConnections(b.indexes("eth0")); return err })
	return found
}

// wantOpen takes the connection as the client has it, which is how it is on the wire.
func (b *bed) wantOpen(what string, atClient net.Conn, openedHere bool) {
	b.t.Helper()
	want := maps.Connection{
		Protocol: unix.IPPROTO_TCP, OpenedHere: openedHere,
		Local: netip.MustParseAddrPort(atClient.RemoteAddr().String()), Peer: netip.MustParseAddrPort(atClient.LocalAddr().String()),
	}
	if atClient.LocalAddr().Network() == "udp" {
		want.Protocol = unix.IPPROTO_UDP
	}
	got := slices.DeleteFunc(b.open(), func(c maps.Connection) bool { return c.Peer != want.Peer || c.Protocol != want.Protocol })
	if len(got) != 1 || got[0] != want {
		b.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (b *bed) nft(rules string) {
	cmd := b.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader(rules + "\n")
	if result := testbed.Finish(b.t, cmd); result.Status != 0 {
		b.t.Fatal(result.Stderr)
	}
}

// call is a TCP connection to set up. Its listener is closed once it has accepted.
type call struct {
	from, to           *lab.Namespace
	listen, dial, bind string
	transparent        bool
}

func (c call) connect(t *testing.T) (caller, callee net.Conn) {
	t.Helper()
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			if c.transparent {
				testbed.Check(t, unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1))
			}
		})
	}}
	config.SetMultipathTCP(false)
	var listener net.Listener
	testbed.Check(t, c.to.Do(func() (err error) { listener, err = config.Listen(context.Background(), "tcp", c.listen); return err }))
	defer listener.Close()
	var dialer net.Dialer
	if c.bind != "" {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.MustParseAddrPort(c.bind))
	}
	testbed.Check(t, c.from.Do(func() (err error) { caller, err = dialer.Dial("tcp", c.dial); return err }))
	callee, err := listener.Accept()
	testbed.Check(t, err)
	t.Cleanup(func() { caller.Close(); callee.Close() })
	exchange(t, caller, callee)
	return caller, callee
}

func exchange(t *testing.T, a, b net.Conn) {
	t.Helper()
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		_, err := pair[0].Write(make([]byte, 3000))
		testbed.Check(t, err)
		_, err = io.ReadFull(pair[1], make([]byte, 3000))
		testbed.Check(t, err)
	}
}

// The ports are chosen to mislead a guess.
func TestSocketsTellWhoOpenedThem(t *testing.T) {
	b := newBed(t, nil)
	host, client := b.Namespace, b.client.Namespace

	atClient, accepted := call{from: client, to: host, listen: ":40000", dial: "192.0.2.1:40000", bind: "192.0.2.2:80"}.connect(t)
	b.wantOpen("accepted, and the listener has closed", atClient, false)
	testbed.Check(t, accepted.(*net.TCPConn).CloseWrite())
	b.wantOpen("the same after its FIN", atClient, false)

	dialed, atClient := call{from: host, to: client, listen: ":40001", dial: "[2001:db8:0:2::1]:40001", bind: "[2001:db8:0:1::1]:700"}.connect(t)
	b.wantOpen("dialed", atClient, true)
	testbed.Check(t, dialed.(*net.TCPConn).CloseWrite())
	b.wantOpen("the same after its FIN", atClient, true)

	call{from: host, to: host, listen: ":40002", dial: "192.0.2.1:40002"}.connect(t)
	if got := b.open(); len(got) != 2 {
		t.Errorf("a connection within the host was listed: %v", got)
	}
}

func TestConnectedUDPSocketsAreOpen(t *testing.T) {
	b := newBed(t, nil)
	dial := func(host *testbed.Host, from, to string) (conn net.Conn) {
		dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(netip.MustParseAddrPort(from))}
		host.In(t, func() (err error) { conn, err = dialer.Dial("udp", to); return err })
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	dial(b.Host, "192.0.2.1:40000", "192.0.2.2:443")
	b.wantOpen("from a client's port", dial(b.client, "192.0.2.2:443", "192.0.2.1:40000"), true)
	dial(b.Host, "192.0.2.1:5060", "192.0.2.2:5060")
	b.wantOpen("from a server's port", dial(b.client, "192.0.2.2:5060", "192.0.2.1:5060"), false)
}

func TestConnectionBehindTPROXYWasNotOpenedHere(t *testing.T) {
	b := newBed(t, nil)
	b.nft("table ip t { chain c { type filter hook prerouting priority mangle; tcp dport 40000 tproxy to :3128; }; }")
	b.Exec(t, "ip route add local 198.51.100.0/24 dev lo")
	testbed.Check(t, b.client.SetGateway(b.IPv4))
	atClient, _ := call{
		from: b.client.Namespace, to: b.Namespace, listen: "0.0.0.0:3128", dial: "198.51.100.7:40000", bind: "192.0.2.2:80", transparent: true,
	}.connect(t)
	b.wantOpen("behind TPROXY", atClient, false)
}

// addGuest gives the host a routed guest, 10.0.0.2.
func (b *bed) addGuest() *lab.Namespace {
	guest := testbed.Namespace(b.t)
	testbed.Check(b.t, lab.Veth(b.Namespace, "guest", guest, "eth0"))
	testbed.Check(b.t, b.AddAddress("guest", netip.MustParsePrefix("10.0.0.1/24")))
	testbed.Check(b.t, guest.AddAddress("eth0", netip.MustParsePrefix("10.0.0.2/24")))
	testbed.Check(b.t, guest.SetGateway(netip.MustParseAddr("10.0.0.1")))
	testbed.Check(b.t, b.client.SetGateway(b.IPv4))
	testbed.Check(b.t, b.Set("ipv4/ip_forward", "1"))
	return guest
}

func TestConntrackTellsOfGuestsAndNAT(t *testing.T) {
	b := newBed(t, nil)
	guest, client := b.addGuest(), b.client.Namespace
	_, early := call{from: guest, to: client, listen: ":443", dial: "192.0.2.2:443"}.connect(t)
	b.nft(`table ip t {
		chain zone { type filter hook prerouting priority raw; tcp sport 40004 ct zone set 5; tcp dport 40004 ct zone set 5; }
		chain in { type nat hook prerouting priority dstnat; tcp dport 8080 dnat to 10.0.0.2:80; tcp dport 2222 redirect to 22; }
		chain out { type nat hook postrouting priority srcnat; tcp dport { 40001, 40004 } masquerade random; }
	}`)
	for what, c := range map[string]call{
		"to a guest behind DNAT":     {from: client, to: guest, listen: ":80", dial: "192.0.2.1:8080"},
		"to a routed guest":          {from: client, to: guest, listen: ":40000", dial: "10.0.0.2:40000", bind: "192.0.2.2:80"},
		"to a redirected port":       {from: client, to: b.Namespace, listen: ":22", dial: "192.0.2.1:2222"},
		"from a guest behind SNAT":   {from: guest, to: client, listen: ":40001", dial: "192.0.2.2:40001"},
		"from a routed guest":        {from: guest, to: client, listen: ":40002", dial: "192.0.2.2:40002"},
		"from a guest in other zone": {from: guest, to: client, listen: ":40004", dial: "192.0.2.2:40004"},
	} {
		if caller, callee := c.connect(t); c.from == client {
			b.wantOpen(what, caller, false)
		} else {
			b.wantOpen(what, callee, true)
		}
	}
	// The client speaks first, so conntrack takes it for the one that opened this.
	testbed.Eventually(t, "conntrack to pick up a connection", func() bool {
		_, err := early.Write([]byte("x"))
		testbed.Check(t, err)
		return len(b.open()) == 7
	})
	b.wantOpen("older than conntrack", early, true)
}

func TestEntriesOfAFloodStayInTheKernel(t *testing.T) {
	b := newBed(t, nil)
	b.nft("table ip t { chain c { type filter hook input priority 0; ct state new accept; }; }")
	b.Listen(t, 53)
	for port := range uint16(50) {
		packet := b.client.UDP(b.Host.Host, 53)
		packet.SourcePort = 1000 + port
		b.client.Blast(t, lab.Flood{Packet: packet, Count: 1})
	}
	var entries []conntrack.Flow
	b.In(t, func() (err error) { entries, err = exchangeEntries(); return err })
	if count := b.Exec(t, "cat /proc/sys/net/netfilter/nf_conntrack_count"); len(entries) > 0 || count == "0\n" {
		t.Errorf("%d entries were fetched of %s", len(entries), count)
	}
}
