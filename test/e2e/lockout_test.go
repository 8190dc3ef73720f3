package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestOnlyAllowedPeerReconnectsAfterNeighbourFlush(t *testing.T) {
	t.Parallel()
	hosts := testbed.Switch(t, 3)
	server, peer, stranger := hosts[0], hosts[1], hosts[2]
	serveBytes(t, server, 80, 1)
	server.Run(t, "attach", "eth0", "--policy",
		policyFileOf(t, fmt.Sprintf("{deny: [0.0.0.0/0, '::/0'], allow: [%s, '%s']}", peer.IPv4, peer.IPv6)))
	// Without an address in the server's subnet, the peer finds it from a link-local one, which is denied.
	runTool(t, peer.Namespace, "ip", "address", "del", peer.IPv6.String()+"/48", "dev", "eth0")
	runTool(t, peer.Namespace, "ip", "address", "add", peer.IPv6.String()+"/128", "dev", "lo")
	runTool(t, peer.Namespace, "ip", "route", "add", server.IPv6.String(), "dev", "eth0")
	runTool(t, server.Namespace, "ip", "route", "add", peer.IPv6.String(), "via", "fe80::2", "dev", "eth0")
	testbed.Check(t, peer.AddAddress("eth0", netip.MustParsePrefix("fe80::2/64")))

	for _, address := range []netip.Addr{server.IPv4, server.IPv6, server.IPv4, server.IPv6} {
		for _, host := range hosts {
			runTool(t, host.Namespace, "ip", "neighbour", "flush", "all")
		}
		wantDownload(t, peer.Namespace, netip.AddrPortFrom(address, 80), 1)
	}
	sink := server.Listen(t, 9000)
	stranger.Blast(t, lab.Flood{Packet: stranger.UDP(server.Host, 9000), Count: 10})
	if got := sink.Take().Total(); got != 0 || packetsFor(t, server, "control") == 0 {
		t.Errorf("a stranger got %d packets in, or no neighbour discovery passed as control", got)
	}
}

const bogons = "deny: [0.0.0.0/8, 'fe80::/10']"

func TestDHCPPassesDeniedBogons(t *testing.T) {
	t.Parallel()
	server, client := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--policy", policyFileOf(t, bogons))
	client.Run(t, "attach", "eth0", "--policy", policyFileOf(t, "deny: [0.0.0.0/0]"))
	config := filepath.Join(t.TempDir(), "udhcpd.conf")
	testbed.Check(t, os.WriteFile(config,
		[]byte("interface eth0\nstart 192.0.2.50\nend 192.0.2.50\nmax_leases 1\nlease_file /dev/null\npidfile /dev/null\n"), 0o600))
	udhcpd := server.Command("busybox", "udhcpd", "-f", "-a", "10", config)
	testbed.Check(t, udhcpd.Start())
	defer func() { _ = udhcpd.Process.Kill(); _ = udhcpd.Wait() }()

	output := runTool(t, client.Namespace, "busybox", "udhcpc", "-fqn", "-i", "eth0", "-t", "20", "-T", "1", "-s", "/bin/true")
	if !strings.Contains(output, "lease of 192.0.2.50") {
		t.Errorf("no lease:\n%s", output)
	}
}

func TestRouterAdvertisementPassesDeniedBogons(t *testing.T) {
	t.Parallel()
	host, router := testbed.Pair(t)
	host.Run(t, "attach", "eth0", "--policy", policyFileOf(t, bogons))
	testbed.Check(t, host.Set("ipv6/conf/eth0/accept_ra", "2"))

	const routerAdvertisement = 134
	advertisement := frame.ICMP(netip.MustParseAddr("fe80::2"), netip.MustParseAddr("ff02::1"), routerAdvertisement, 0)
	advertisement.HopLimit = 255
	timers := make([]byte, 8)
	onLinkForAnHour := []byte{3, 4, 64, 0x80, 0, 0, 14, 16, 0, 0, 14, 16, 0, 0, 0, 0} // RFC 4861, 4.6.2
	advertisement.Payload = slices.Concat(timers, onLinkForAnHour, netip.MustParseAddr("2001:db8:aa::").AsSlice())
	testbed.Check(t, router.Send(router.Address(host.Host, advertisement).Bytes()))

	testbed.Eventually(t, "the advertised prefix", func() bool {
		return strings.Contains(runTool(t, host.Namespace, "ip", "-6", "route"), "2001:db8:aa::/64")
	})
}

func TestPublicListThatCoversTheLANIsRefused(t *testing.T) {
	t.Parallel()
	host, router := testbed.Pair(t)
	testbed.Check(t, host.SetGateway(router.IPv4))
	host.Run(t, "attach", "eth0", "--rate", "1000/s")
	before := host.Run(t, "policy")
	list := filepath.Join(t.TempDir(), "level1.netset")
	testbed.Check(t, os.WriteFile(list, []byte("# bogons too\n0.0.0.0/8\n192.0.2.0/24\n203.0.113.0/24\n"), 0o600))

	for _, args := range [][]string{{"deny", "--file", list}, {"apply", policyFileOf(t, "deny: [{file: "+list+"}]")}} {
		result := host.Try(t, args...)
		for _, word := range []string{"192.0.2.0/24", "level1.netset", "default gateway 192.0.2.2", "allow", "--force"} {
			if result.Status == 0 || !strings.Contains(result.Stderr, word) {
				t.Errorf("%s: want a refusal that says %q, got %+v", args[0], word, result)
			}
		}
	}
	if after := host.Run(t, "policy"); after != before {
		t.Errorf("a refused list changed the policy to:\n%s", after)
	}
	host.Run(t, "allow", router.IPv4.String())
	host.Run(t, "deny", "--file", list)
}

func TestJoiningAnInterfaceIsGuarded(t *testing.T) {
	t.Parallel()
	host, router := testbed.Pair(t)
	testbed.Check(t, host.SetGateway(router.IPv4))
	testbed.Check(t, lab.Veth(host.Namespace, "eth1", router.Namespace, "eth1"))
	host.Run(t, "attach", "eth1", "--policy", policyFileOf(t, "deny: [192.0.2.0/24]"))

	if result := host.Try(t, "attach", "eth0"); result.Status == 0 || !strings.Contains(result.Stderr, "default gateway") {
		t.Errorf("want a refusal, got %+v", result)
	}
}

func TestEnforcingABanOfTheGatewayIsRefused(t *testing.T) {
	t.Parallel()
	host, router := testbed.Pair(t)
	testbed.Check(t, host.SetGateway(router.IPv4))
	host.Run(t, "attach", "eth0", "--rate", "1000/s", "--mode", "observe")
	host.Run(t, "ban", router.IPv4.String(), "--for", "1h")

	if result := host.Try(t, "set", "--mode", "enforce"); result.Status == 0 || !strings.Contains(result.Stderr, "unban 192.0.2.2") {
		t.Errorf("want a refusal, got %+v", result)
	}
}
