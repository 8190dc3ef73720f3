package agent

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// addInterfaces makes veth devices whose other ends are the peer's.
func addInterfaces(t testing.TB, host, peer *testbed.Host, count int) (names []string) {
	t.Helper()
	for i := range count {
		name := fmt.Sprint("port", i)
		device := netlink.NewVeth(netlink.NewLinkAttrs())
		device.Name, device.PeerName, device.PeerNamespace = name, name, netlink.NsFd(peer.FD())
		testbed.Check(t, host.Netlink.LinkAdd(device))
		testbed.Check(t, host.Netlink.LinkSetUp(device))
		names = append(names, name)
	}
	return names
}

func filtered(t *testing.T, host *testbed.Host) (names []string) {
	t.Helper()
	var status struct{ Interfaces []control.Interface }
	host.JSON(t, &status, "status")
	for _, i := range status.Interfaces {
		names = append(names, i.Name)
	}
	return names
}

func TestOneRefusedInterfaceHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	names := addInterfaces(t, host, client, 5)
	host.Exec(t, "ip link add link eth0 name port2a type macvlan") // its packets would be charged twice
	host.Run(t, "attach", "eth0", "--rate", "1000/s")
	startAgent(t, host, append(names, "port2a")...).awaitLog(`msg="cannot attach" interface=port2a`)

	if got, want := filtered(t, host), append([]string{"eth0"}, names...); !slices.Equal(got, want) {
		t.Errorf("it filters %v, want %v", got, want)
	}
}

// BenchmarkInterfaces times the agent's start on 200 interfaces: with nothing attached, and
// then again, when one of them has been recreated.
func BenchmarkInterfaces(b *testing.B) {
	host, client := testbed.Pair(b)
	args := append(addInterfaces(b, host, client, 200), "--policy", policyFile(b, admitting(10)))
	testbed.Binary(b)
	for _, unit := range []string{"first-s", "again-s"} {
		start := time.Now()
		agent := startAgent(b, host, args...)
		b.ReportMetric(time.Since(start).Seconds(), unit)
		agent.awaitMetric(`xdplimit_interface_filtered{interface="port0",xdp="native"}`, 1)
		agent.stop(syscall.SIGTERM)
		host.Exec(b, "ip link delete port0")
		addInterfaces(b, host, client, 1)
	}
	b.ReportMetric(0, "ns/op")
}
