package guard

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// twoLinks returns a host with eth0 on 192.0.2.0/24 and eth1 on 10.1.0.0/24, after some commands of ip(8).
func twoLinks(t testing.TB, commands ...string) *testbed.Host {
	t.Helper()
	host, peer := testbed.Pair(t)
	testbed.Check(t, lab.Veth(host.Namespace, "eth1", peer.Namespace, "eth1"))
	ip := host.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader("address add 10.1.0.1/24 dev eth1\n" + strings.Join(commands, "\n") + "\n")
	if output, err := ip.CombinedOutput(); err != nil {
		t.Fatalf("ip: %v\n%s", err, output)
	}
	return host
}

// throughEth0 returns the peers of one kind whose packets would meet a limiter on eth0.
func throughEth0(t testing.TB, host *testbed.Host, kind Kind, redis ...netip.AddrPort) (peers []string) {
	t.Helper()
	host.In(t, func() error {
		link, err := netlink.LinkByName(lab.Interface)
		testbed.Check(t, err)
		found, err := new(Look).Find([]int{link.Attrs().Index}, redis)
		for _, l := range found {
			if l.Kind == kind {
				peers = append(peers, l.Peer.Addr().String())
			}
		}
		return err
	})
	slices.Sort(peers)
	return peers
}

func wantPeers(t *testing.T, got []string, want string) {
	t.Helper()
	if diff := cmp.Diff(want, strings.Join(got, " ")); diff != "" {
		t.Errorf("peers (-want +got):\n%s", diff)
	}
}

func TestFindGateways(t *testing.T) {
	for name, c := range map[string]struct{ commands, want string }{
		"none":            {"route add 198.51.100.0/24 via 192.0.2.9", ""},
		"both families":   {"route add default via 192.0.2.9;route add ::/0 via fe80::9 dev eth0", "192.0.2.9 fe80::9"},
		"other interface": {"route add default via 10.1.0.9", ""},
		"no next hop":     {"route add default dev eth0", ""},
		"backup":          {"route add default via 10.1.0.9;route add default via 192.0.2.9 metric 50", "192.0.2.9"},
		"multipath":       {"route add default nexthop via 192.0.2.8 nexthop via 10.1.0.9 nexthop via 192.0.2.9", "192.0.2.8 192.0.2.9"},
		"IPv6 multipath":  {"route add ::/0 nexthop via 2001:db8::8 nexthop via 2001:db8::9", "2001:db8::8 2001:db8::9"},
		"next hop object": {"nexthop add id 1 via 192.0.2.9 dev eth0;route add default nhid 1", "192.0.2.9"},
		"IPv4 over IPv6":  {"route add 0.0.0.0/0 via inet6 fe80::9 dev eth0", "fe80::9"},
		"under a VPN":     {"route add default via 192.0.2.9;route add 0.0.0.0/1 dev eth1;route add 128.0.0.0/1 dev eth1", "192.0.2.9"},
		"bogons routed":   {"route add default via 192.0.2.9;route add blackhole 198.51.100.0/24;route add 203.0.113.0/24 via 192.0.2.8", "192.0.2.9"},
		"by source":       {"rule add from 192.0.2.1 table 9;route add default via 192.0.2.9 table 9;route add default via 192.0.2.8", "192.0.2.8 192.0.2.9"},
		"by subnet":       {"rule add from 10.1.0.0/24 table 900;route add default via 192.0.2.9 table 900", "192.0.2.9"},
		"by destination":  {"rule add to 172.16.0.0/12 table 9;route add default via 192.0.2.9 table 9", "192.0.2.9"},
		"by mark":         {"rule add fwmark 0x10/0xf0 table 9;route add default via 192.0.2.9 table 9", "192.0.2.9"},
		"by user":         {"rule add uidrange 900-999 iif lo table 9;route add default via 192.0.2.9 table 9", "192.0.2.9"},
		"by entry":        {"rule add iif eth1 table 9;route add default via 192.0.2.9 table 9", "192.0.2.9"},
		"by IPv6 source":  {"rule add from 2001:db8::/32 table 9;route add ::/0 via fe80::9 dev eth0 table 9", "fe80::9"},
		"table elsewhere": {"rule add fwmark 1 table 9;route add default via 10.1.0.9 table 9", ""},
		"by a forwarded source": {
			"route add 172.16.0.0/12 via 10.1.0.9;rule add from 172.16.0.0/12 table 9;route add default via 192.0.2.9 table 9", "192.0.2.9",
		},
		"on a bridge": {
			"link add br0 up type bridge;link set eth0 master br0;address add 10.2.0.1/24 dev br0;route add default via 10.2.0.9", "10.2.0.9",
		},
	} {
		t.Run(name, func(t *testing.T) {
			host := twoLinks(t)
			testbed.Check(t, host.Set("ipv4/ip_forward", "1"))
			for command := range strings.SplitSeq(c.commands, ";") {
				if strings.HasPrefix(command, "rule") && strings.Contains(command, "::") {
					command = "-6 " + command
				}
				host.Exec(t, "ip "+command)
			}
			wantPeers(t, throughEth0(t, host, Gateway), c.want)
		})
	}
}

func TestFindSession(t *testing.T) {
	host := twoLinks(t, "route add default via 192.0.2.9", "route add 172.16.0.0/12 via 10.1.0.9", "address add 10.9.9.9/32 dev lo")
	for name, c := range map[string]struct{ variable, want string }{
		"neighbour":               {"192.0.2.2 50000 192.0.2.1 22", "192.0.2.2"},
		"far away":                {"198.51.100.7 50000 192.0.2.1 2222", "198.51.100.7"},
		"IPv6":                    {"2001:db8:0:2::1 50000 2001:db8:0:1::1 22", "2001:db8:0:2::1"},
		"dual-stack socket":       {"::ffff:192.0.2.2 50000 ::ffff:192.0.2.1 22", "192.0.2.2"},
		"to a service address":    {"198.51.100.7 50000 10.9.9.9 22", "198.51.100.7"},
		"answered on another way": {"172.16.0.7 50000 192.0.2.1 22", "172.16.0.7"},
		"management interface":    {"172.16.0.7 50000 10.1.0.1 22", ""},
		"another namespace":       {"198.51.100.7 50000 203.0.113.1 22", ""},
		"from this host":          {"192.0.2.1 50000 192.0.2.1 22", ""},
		"not a session":           {"UNKNOWN 65535 UNKNOWN 65535", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(sshVariable, c.variable)
			wantPeers(t, throughEth0(t, host, SSH), c.want)
		})
	}
}

func TestSessionOfUnknownOriginIsMinded(t *testing.T) {
	const elsewhere = "route add default via 10.1.0.9;"
	for name, c := range map[string]struct{ commands, want string }{
		"on loopback, answered on another way": {elsewhere + "address add 10.9.9.9/32 dev lo", "198.51.100.7"},
		"in a local prefix":                    {elsewhere + "route add local 10.9.9.0/24 dev lo", "198.51.100.7"},
		"on a virtual switch's own port": {
			"link add ovs-system up type bridge;link set eth0 master ovs-system;tuntap add br-ex mode tap;link set br-ex up;" +
				"address add 10.9.9.9/24 dev br-ex;route add default via 10.9.9.1", "198.51.100.7",
		},
		"behind a veth in the same namespace": {
			"link add br-ex up type veth peer name patch;link set patch up;address add 10.9.9.9/24 dev br-ex;route add default via 10.9.9.1",
			"198.51.100.7",
		},
		"answered by a source's own table": {
			elsewhere + "address add 10.9.9.9/32 dev eth1;rule add from 10.9.9.9 table 9;route add default via 192.0.2.9 table 9", "198.51.100.7",
		},
		"on a bridge of another interface": {
			"link add br1 up type bridge;link set eth1 master br1;tuntap add guest mode tap;link set guest master br1;" +
				"address add 10.9.9.9/24 dev br1;route add default via 10.9.9.1", "",
		},
		"in a tunnel": {"tuntap add tun0 mode tun;link set tun0 up;address add 10.9.9.9/24 dev tun0;route add default dev tun0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(sshVariable, "198.51.100.7 50000 10.9.9.9 22")
			wantPeers(t, throughEth0(t, twoLinks(t, strings.Split(c.commands, ";")...), SSH), c.want)
		})
	}
}

func TestFindRedis(t *testing.T) {
	servers := []netip.AddrPort{
		end("127.0.0.1:6379"), end("[::1]:6379"), end("192.0.2.1:6379"), end("10.1.0.5:6379"),
		end("[::ffff:192.0.2.5]:6379"), end("192.0.2.5:6379"), end("172.16.0.5:6379"),
	}
	wantPeers(t, throughEth0(t, twoLinks(t), Redis, servers...), "172.16.0.5 192.0.2.5")
}

func TestHasEnded(t *testing.T) {
	server, client := testbed.Pair(t)
	for _, address := range []netip.Addr{server.IPv4, server.IPv6} {
		var listener net.Listener
		var conn net.Conn
		server.In(t, func() (err error) { listener, err = net.Listen("tcp", ":0"); return err })
		defer listener.Close()
		local := netip.AddrPortFrom(address, end(listener.Addr().String()).Port())
		client.In(t, func() (err error) { conn, err = net.Dial("tcp", local.String()); return err })
		accepted, err := listener.Accept()
		testbed.Check(t, err)
		defer accepted.Close()

		ended := func(peer netip.AddrPort) (ended bool) {
			server.In(t, func() error {
				h, err := readHost()
				ended = h.hasEnded(Protected{Peer: peer, Local: local})
				return err
			})
			return ended
		}
		peer := end(conn.LocalAddr().String())
		if ended(peer) || !ended(netip.AddrPortFrom(peer.Addr(), 1)) {
			t.Errorf("%s: an open connection is not told from one that never was", address)
		}
		conn.Close()
		testbed.Eventually(t, "the connection to end", func() bool { return ended(peer) })
	}
}

func BenchmarkFind(b *testing.B) {
	for name, routes := range map[string]int{"no routes": 0, "200k routes": 200_000} {
		b.Run(name, func(b *testing.B) {
			commands := []string{"route add default via 192.0.2.9"}
			for i := range routes {
				subnet := netip.AddrFrom4([4]byte{byte(32 + i>>16), byte(i >> 8), byte(i)})
				commands = append(commands, "route add "+subnet.String()+"/24 via 192.0.2.8")
			}
			host := twoLinks(b, commands...)
			for b.Loop() {
				throughEth0(b, host, Gateway)
			}
		})
	}
}
