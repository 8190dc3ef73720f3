package wire_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// strictFlows let TCP through only as part of a connection that the crowd opened.
const strictFlows = `priority=9,tcp,ct_state=-trk,actions=ct(table=0)
priority=8,tcp,in_port=LOCAL,ct_state=+trk+new,actions=ct(commit),normal
priority=7,tcp,ct_state=+trk+est,actions=normal
priority=6,tcp,actions=drop
priority=0,actions=normal
`

// behindOpenVSwitch puts the userspace datapath and its conntrack between the crowd and its link.
func (c *crowd) behindOpenVSwitch(t testing.TB, s *site) {
	dir := t.TempDir()
	env := fmt.Sprintf("env OVS_RUNDIR=%[1]s OVS_DBDIR=%[1]s OVS_LOGDIR=%[1]s OVS_SYSCONFDIR=%[1]s ", dir)
	c.Exec(t, env+"ovsdb-tool create")
	for _, line := range []string{"ovsdb-server --remote=punix:" + dir + "/db.sock", "ovs-vswitchd --disable-system"} {
		words := strings.Fields(env + line + " --pidfile -vsyslog:off -vconsole:err")
		daemon := c.Command(words[0], words[1:]...)
		daemon.Stderr = os.Stderr
		testbed.Check(t, daemon.Start())
		t.Cleanup(func() { _, _ = daemon.Process.Kill(), daemon.Wait() })
		testbed.Eventually(t, "the database", func() bool { _, err := os.Stat(dir + "/db.sock"); return err == nil })
	}
	s.peer.Exec(t, "ethtool -K inside tx off") // the datapath reads raw frames, and needs their checksums
	c.Exec(t, env+"ovs-vsctl --timeout=30 add-br br0 -- set bridge br0 datapath_type=netdev -- add-port br0 eth0",
		env+"ovs-ofctl replace-flows br0 "+writeFile(t, strictFlows), env+"ovs-appctl dpctl/ct-enable-tcp-seq-chk",
		"ip address flush dev eth0", "ip link set eth0 arp off", "ip link set br0 up", "ip address add 203.0.113.2/24 dev br0", "ip route add default via 203.0.113.1")
	// The kernel gets the link's frames too, and must not answer them past the switch.
	nft(t, c.Host, "table inet raw { chain in { type filter hook prerouting priority raw; iifname eth0 drop; }; }")
	s.peer.Exec(t, "ip neighbour flush dev inside")
}

// BenchmarkOpenVSwitch is how long 40 visitors behind it wait for their page, under forged SYNs at 50 times capacity.
func BenchmarkOpenVSwitch(b *testing.B) {
	const visitors, capacity, promptly = 40, 200, 1500 * time.Millisecond
	g := siege{place: onHost, flags: frame.SYN}
	s, c := g.build(b, 0)
	c.behindOpenVSwitch(b, s)
	if len(c.visit(b, 1, 0, 10*time.Second)) == 0 {
		b.Fatal("nginx does not answer through the switch")
	}
	s.attachPolicy(exampleWithCapacity(b, "web.yaml", fmt.Sprint(capacity)))
	g.flood(s, 0, 50*capacity)
	s.awaitDrops()
	times := c.visit(b, visitors, 100*time.Millisecond, 5*time.Second)
	slices.Sort(times)
	if len(times) < visitors || times[visitors-1] > promptly {
		b.Fatalf("%d of %d visitors got their page, in %v", len(times), visitors, times)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(times)), "served")
	b.ReportMetric(float64(s.status().CookiesBack), "challenges-answered")
	b.ReportMetric(times[visitors/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[visitors-1].Seconds()*1000, "slowest-ms")
}
