package e2e

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/lab"
	"github.com/xdplimit/xdplimit/internal/testbed"
)

// hairTrigger bans a source soon after its tenth packet.
const hairTrigger = `
rules:
  - name: default
    limits: [{rate: 10/s}]
    ban: {after: 5, within: 10s, for: 10m}`

const largeFile = 16 << 20

// serveEcho returns each datagram to its sender.
func serveEcho(t *testing.T, host *testbed.Host, port int) {
	t.Helper()
	var conn *net.UDPConn
	host.In(t, func() (err error) { conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: port}); return err })
	t.Cleanup(func() { conn.Close() })
	go func() {
		datagram := make([]byte, 512)
		for n, from, err := conn.ReadFrom(datagram); err == nil; n, from, err = conn.ReadFrom(datagram) {
			_, _ = conn.WriteTo(datagram[:n], from) // the sender reports what is missing
		}
	}()
}

// wantEchoes asks 50 times, from a new socket each as a resolver does, and never asks again.
func wantEchoes(t *testing.T, from *lab.Namespace, server netip.AddrPort) {
	t.Helper()
	for range 50 {
		conn := dialFrom(t, from, "udp", server)
		_, err := conn.Write([]byte("question"))
		testbed.Check(t, err)
		_, err = conn.Read(make([]byte, 512))
		testbed.Check(t, err)
	}
}

// wantOnlyReplies checks that the limit and the ban of hairTrigger left a peer alone.
func wantOnlyReplies(t *testing.T, host, peer *testbed.Host) {
	t.Helper()
	replies, drops := packetsFor(t, host, "reply"), packetsFor(t, host, "source")+packetsFor(t, host, "ban")
	if replies < 100 || drops > 0 {
		t.Errorf("%d packets passed as replies, and %d were dropped", replies, drops)
	}
	if bans := host.Run(t, "bans"); strings.Contains(bans, peer.IPv4.String()) || strings.Contains(bans, "2001:") {
		t.Errorf("the peer is banned:\n%s", bans)
	}
}

func TestOwnDownloadIsNeitherLimitedNorBanned(t *testing.T) {
	for _, mode := range []string{"native", "generic"} {
		t.Run(mode, func(t *testing.T) {
			host, mirror := testbed.Pair(t)
			serveBytes(t, mirror, 443, largeFile)
			host.Run(t, "attach", "eth0", "--xdp", mode, "--policy", policyFileOf(t, hairTrigger))

			wantDownload(t, host.Namespace, netip.AddrPortFrom(mirror.IPv4, 443), largeFile)
			wantDownload(t, host.Namespace, netip.AddrPortFrom(mirror.IPv6, 443), largeFile)
			wantOnlyReplies(t, host, mirror)
		})
	}
}

func TestOwnAnswersSurviveOverloadShedAndBan(t *testing.T) {
	hosts := testbed.Switch(t, 3)
	host, upstream, flooder := hosts[0], hosts[1], hosts[2]
	serveEcho(t, upstream, 53)
	serveBytes(t, upstream, 6379, 1<<20)
	host.Run(t, "attach", "eth0", "--capacity", "20/s")
	overload(t, host, flooder, 2000, frame.UDP(flooder.IPv4, host.IPv4, 9000))

	for _, change := range [][]string{{"status"}, {"shed", "normal"}, {"ban", upstream.IPv4.String(), upstream.IPv6.String(), "--for", "1m"}} {
		host.Run(t, change...)
		for _, address := range []netip.Addr{upstream.IPv4, upstream.IPv6} {
			wantEchoes(t, host.Namespace, netip.AddrPortFrom(address, 53))
			wantDownload(t, host.Namespace, netip.AddrPortFrom(address, 6379), 1<<20)
		}
	}
}

func TestUnsolicitedAnswersGetNoFavour(t *testing.T) {
	t.Parallel()
	hosts := testbed.Switch(t, 3)
	host, resolver, reflector := hosts[0], hosts[1], hosts[2]
	host.Run(t, "attach", "eth0", "--policy", policyFileOf(t, "rules: [{name: closed, action: drop}]"))
	const listening = 40_000 // where an outgoing socket could be, too
	host.Listen(t, listening)
	asking := netip.MustParseAddrPort(dialFrom(t, host.Namespace, "udp", netip.AddrPortFrom(resolver.IPv4, 53)).LocalAddr().String())
	closed := asking.Port() + 1

	for _, c := range []struct {
		from *testbed.Host
		port uint16
	}{{reflector, asking.Port()}, {resolver, listening}, {resolver, closed}, {resolver, asking.Port()}} {
		answer := c.from.UDP(host.Host, c.port)
		answer.SourcePort = 53
		c.from.Blast(t, lab.Flood{Packet: answer, Count: 100})
	}
	testbed.Eventually(t, "all 400 packets", func() bool { return packetsFor(t, host, "reply")+packetsFor(t, host, "action") >= 400 })
	if got := packetsFor(t, host, "reply"); got != 100 {
		t.Errorf("%d packets passed as replies, want only the 100 from the resolver to the asking socket", got)
	}
}

// containerBehindNAT returns a namespace that reaches the host's network as the host.
func containerBehindNAT(t *testing.T, host *testbed.Host) *lab.Namespace {
	t.Helper()
	container := testbed.Namespace(t)
	testbed.Check(t, lab.Veth(host.Namespace, "bridge0", container, "eth0"))
	for _, subnet := range []string{"172.17.0.0/24", "fd00:17::/64"} {
		prefix := netip.MustParsePrefix(subnet)
		gateway := prefix.Addr().Next()
		testbed.Check(t, host.AddAddress("bridge0", netip.PrefixFrom(gateway, prefix.Bits())))
		testbed.Check(t, container.AddAddress("eth0", netip.PrefixFrom(gateway.Next(), prefix.Bits())))
		testbed.Check(t, container.SetGateway(gateway))
	}
	testbed.Check(t, host.Set("ipv4/ip_forward", "1"))
	testbed.Check(t, host.Set("ipv6/conf/all/forwarding", "1"))
	runTool(t, host.Namespace, "nft", `
		table ip nat {
			chain out { type nat hook postrouting priority srcnat; oifname "eth0" masquerade; }
			chain in { type nat hook prerouting priority dstnat; udp dport 40000 dnat to 172.17.0.2; }
		}
		table ip6 nat {
			chain out { type nat hook postrouting priority srcnat; oifname "eth0" masquerade; }
		}`)
	return container
}

func TestRepliesToAContainerBehindNAT(t *testing.T) {
	host, mirror := testbed.Pair(t)
	container := containerBehindNAT(t, host)
	published, err := container.Sink(40000) // first, or an outgoing socket might take the port
	testbed.Check(t, err)
	defer published.Close()
	serveBytes(t, mirror, 443, largeFile)
	serveEcho(t, mirror, 53)
	host.Run(t, "attach", "eth0", "--policy", policyFileOf(t, hairTrigger))

	for _, address := range []netip.Addr{mirror.IPv4, mirror.IPv6} {
		wantDownload(t, container, netip.AddrPortFrom(address, 443), largeFile)
		wantEchoes(t, container, netip.AddrPortFrom(address, 53))
	}
	wantOnlyReplies(t, host, mirror)

	// A port that the container publishes is tracked too, in the other direction, and stays limited.
	mirror.Blast(t, lab.Flood{Packet: mirror.UDP(host.Host, 40000), Count: 500})
	if got := published.Take().Total(); got == 0 || got > 100 {
		t.Errorf("%d of 500 packets reached a published port under a limit of 10/s", got)
	}
}

func TestRepliesToAnUnconnectedSocketUnderConntrack(t *testing.T) {
	t.Parallel()
	host, resolver := testbed.Pair(t)
	serveEcho(t, resolver, 53)
	runTool(t, host.Namespace, "nft", "table ip filter { chain in { type filter hook input priority filter; ct state established accept; }; }")
	host.Run(t, "attach", "eth0", "--policy", policyFileOf(t, "rules: [{name: closed, action: drop}]"))

	var conn *net.UDPConn
	host.In(t, func() (err error) { conn, err = net.ListenUDP("udp4", nil); return err })
	defer conn.Close()
	testbed.Check(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err := conn.WriteToUDPAddrPort([]byte("question"), netip.AddrPortFrom(resolver.IPv4, 53))
	testbed.Check(t, err)
	_, err = conn.Read(make([]byte, 512))
	testbed.Check(t, err)
}
