//go:build vm

package devices

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
)

const queuePolicy = `
rules:
  - {name: source, ports: [7000], limits: [{rate: 100/s, algorithm: leaky-bucket, queue: 50, sources: 1000}]}
  - {name: subnet, ports: [7001], limits: [{per: subnet, rate: 100/s, algorithm: leaky-bucket, queue: 50, sources: 1000}]}
  - {name: bytes, ports: [7002], limits: [{per: rule, rate: 100kB/s, algorithm: leaky-bucket, queue: 50kB}]}
  - {name: shaped, ports: [7003], limits: [{rate: 10Mbit/s, algorithm: leaky-bucket, sources: 1000}]}
  - {name: slow, ports: [7004], limits: [{rate: 10/s, algorithm: leaky-bucket, queue: 100, sources: 1000}]}
  - {name: jumbo, ports: [7005], limits: [{rate: 20kB/min, sources: 1000}]}
  - {name: observed, ports: [7006], mode: observe, limits: [{rate: 1/s, algorithm: leaky-bucket, queue: 10, sources: 1000}]}
`

const (
	gap = 10 * time.Millisecond
	// Payloads that make an IPv4 frame 60 and 1000 bytes long.
	small, large = 60 - 42, 1000 - 42
)

var neighbour = netip.MustParseAddr("192.0.2.3") // a second address of the client's

func (r *rig) queues(t *testing.T, mode control.XDPMode) {
	r.virtio(t)
	testbed.Check(t, r.client.AddAddress("eth0", netip.PrefixFrom(neighbour, 24)))
	r.attach(t, "eth0", mode)
	v4, v6 := r.client.IPv4, r.client.IPv6

	t.Run("paces a source", r.paces)
	t.Run("paces an IPv6 source", func(t *testing.T) { r.bursts(t, "source", r.dial(t, v6, 7000, small)) })
	t.Run("paces a subnet", func(t *testing.T) {
		r.bursts(t, "subnet", r.dial(t, v4, 7001, small), r.dial(t, neighbour, 7001, small))
	})
	t.Run("paces a rule by bytes", func(t *testing.T) {
		r.bursts(t, "bytes", r.dial(t, v4, 7002, large), r.dial(t, v6, 7002, large-20))
	})
	t.Run("shapes TCP", r.shapesTCP)
	t.Run("delays nothing in observe mode", func(t *testing.T) { r.wantUnpaced(t, 7006) })
	t.Run("overflows in XDP when all tickets are taken", r.overflowsWithoutTickets)
	t.Run("keeps sources apart", r.keepsSourcesApart)
	t.Run("holds a ticket for each waiting packet", r.holdsTickets)
	t.Run("changes while packets wait", r.changesWhilePacketsWait)
}

func (r *rig) paces(t *testing.T) { r.bursts(t, "source", r.dial(t, r.client.IPv4, 7000, small)) }

// bursts tests a bucket that lets a datagram leave every 10 ms, and 50 wait.
func (r *rig) bursts(t *testing.T, rule string, senders ...*sender) {
	t.Helper()
	in := listen(t, r.server, senders[0].to.Port())
	defer in.Close()
	wantNear(t, gap.Seconds()*1000, "ms between packets", func() float64 {
		defer time.Sleep(gap) // for the bucket to empty
		arrivals := r.burst(t, rule, in, senders)
		if len(arrivals) == burstSize {
			return math.NaN() // sent too slowly to overflow
		}
		return pace(arrivals)
	})
}

const burstSize = 80

// burst sends its datagrams at once, the senders taking turns.
func (r *rig) burst(t *testing.T, rule string, in receiver, senders []*sender) []arrival {
	t.Helper()
	const sent, room = burstSize, 51
	verdicts, start := r.count(t, rule), time.Now()
	for i := range sent {
		senders[i%len(senders)].send(t, 1)
	}
	passed, _ := verdicts.await(t, sent)
	t.Logf("%d of %d passed", passed, sent)
	// What leaves while an emulated CPU is still sending makes room for more.
	if most := room + int(time.Since(start)/gap); passed < room || passed > most {
		t.Errorf("want %d to %d", room, most)
	}
	arrivals := in.take(t, passed)
	if len(senders) == 1 && !slices.IsSortedFunc(arrivals, func(a, b arrival) int { return a.number - b.number }) {
		t.Errorf("out of order: %v", arrivals)
	}
	if passedNow, dropped := verdicts.await(t, sent); passedNow != passed || passed+dropped != sent {
		t.Errorf("%d packets were counted as %d passed and %d dropped", sent, passedNow, dropped)
	}
	return arrivals
}

// shapesTCP uses large frames, since a busy emulated NIC cannot carry 10 Mbit/s in ordinary ones.
func (r *rig) shapesTCP(t *testing.T) {
	for _, host := range r.hosts() {
		testbed.Check(t, host.Netlink.LinkSetMTU(linkOf(t, host, "eth0"), 3400))
	}
	wantNear(t, 10, "Mbit/s of payload", func() float64 { return r.upload(t, 7003, 2_000_000) })
}

func (r *rig) wantUnpaced(t *testing.T, port uint16) {
	t.Helper()
	in := listen(t, r.server, port)
	r.dial(t, r.client.IPv4, port, small).send(t, 30)
	if gap := medianGap(in.take(t, 30)); gap > 50*time.Millisecond {
		t.Errorf("the datagrams came %s apart", gap)
	}
}

// keepsSourcesApart leaves ten seconds' worth waiting, for the next tests.
func (r *rig) keepsSourcesApart(t *testing.T) {
	in, other := listen(t, r.server, 7004), r.dial(t, neighbour, 7004, small)
	r.dial(t, r.client.IPv4, 7004, small).send(t, 100)
	start := time.Now()
	other.send(t, 3)
	var others []arrival
	for len(others) < 3 {
		if a := in.take(t, 1)[0]; a.source == neighbour {
			others = append(others, a)
		}
	}
	waited := others[2].at.Sub(start)
	t.Logf("the other source's third datagram came after %s", waited)
	if waited < 200*time.Millisecond || waited > 2*time.Second {
		t.Error("it should wait 200 ms for its own two, and not 10 s for the first source's")
	}
}

func (r *rig) changesWhilePacketsWait(t *testing.T) {
	in := listen(t, r.server, 7000)
	testbed.Check(t, r.apply(t, strings.Replace(queuePolicy, "100/s", "25/s", 1)))
	r.dial(t, r.client.IPv4, 7000, small).send(t, 40)
	testbed.Check(t, r.apply(t, queuePolicy))
	in.take(t, 40)
	testbed.Check(t, in.Close())
	time.Sleep(gap)
	r.paces(t)

	testbed.Check(t, r.apply(t, "rules: []"))
	r.wantNoQueue(t)
	r.wantUnpaced(t, 7004)
}

// veth joins the hosts by a veth pair named eth0.
func (r *rig) veth(t *testing.T) {
	t.Helper()
	testbed.Check(t, lab.Join(r.server.Host, r.client.Host))
	t.Cleanup(func() { testbed.Check(t, r.server.Netlink.LinkDel(linkOf(t, r.server, "eth0"))) })
	r.introduce(t, "eth0")
}

// A bridge learns the source address of every frame, and so shows any token that gets out.
func (r *rig) givesAddressesBackUntilDetach(t *testing.T) {
	r.veth(t)
	port, bridge := linkOf(t, r.server, "eth0"), add(t, r.server, &netlink.Bridge{LinkAttrs: named("bridge")})
	testbed.Check(t, r.server.Netlink.LinkSetMaster(port, bridge))
	testbed.Check(t, r.server.Netlink.LinkSetUp(bridge))
	r.attach(t, "eth0", loader.Native)
	r.paces(t)

	r.attach(t, "eth0", loader.Generic)
	in := listen(t, r.server, 7000)
	r.client.StartFlood(t, lab.Flood{Packet: r.client.UDP(r.server.Host, 7000), Rate: 200, For: patience})
	in.take(t, 40)
	r.server.Run(t, "detach")
	r.wantNoQueue(t)

	learnt, err := r.server.Netlink.NeighList(port.Attrs().Index, unix.AF_BRIDGE)
	testbed.Check(t, err)
	learnt = slices.DeleteFunc(learnt, func(n netlink.Neigh) bool { return n.State&unix.NUD_PERMANENT != 0 })
	if len(learnt) != 1 || !bytes.Equal(learnt[0].HardwareAddr, r.client.MAC[:]) {
		t.Errorf("the bridge learnt %d addresses, want the client's alone", len(learnt))
	}
}

func (r *rig) meetsOtherFilters(t *testing.T) {
	r.veth(t)
	const filter = "tc filter add dev eth0 ingress protocol ip u32 match ip dport "
	r.server.Exec(t, "tc qdisc replace dev eth0 clsact", filter+"7001 0xffff action drop", filter+"7000 0xffff action pass")
	for _, mode := range modes {
		r.attach(t, "eth0", mode)
		r.server.Exec(t, "nft add table netdev wall; add chain netdev wall gate { type filter hook ingress device eth0 priority 0; }; "+
			"add rule netdev wall gate udp dport 7002 ether saddr 02:00:00:00:00:02 meta mark 0 counter drop")
		sinks := []*lab.Sink{r.server.Listen(t, 7001), r.server.Listen(t, 7002)}
		r.dial(t, r.client.IPv4, 7001, small).send(t, 10)
		r.dial(t, r.client.IPv4, 7002, large).send(t, 10)
		testbed.Eventually(t, "nftables to see each packet as it was sent", func() bool {
			return strings.Contains(r.server.Exec(t, "nft list ruleset"), "packets 10 ")
		})
		r.paces(t)
		for _, sink := range sinks {
			if got := sink.Take().Total(); got != 0 {
				t.Errorf("in %s mode, %d datagrams got past a filter that drops them", mode, got)
			}
			sink.Close()
		}
		r.server.Exec(t, "nft flush ruleset")
	}

	r.server.Exec(t, "tc filter del dev eth0 ingress", strings.Replace(filter, "protocol", "prio 1 protocol", 1)+"7004 0xffff action pass")
	r.attach(t, "eth0", loader.Native)
	r.wantSkipped(t, func() { r.wantUnpaced(t, 7004) })
	wantWords(t, r.doctor(t, "eth0"), "skipped the queue", "other tc ingress filters")
}

// wantSkipped runs what sends 30 datagrams to the rule "slow", of which the first need not wait.
func (r *rig) wantSkipped(t *testing.T, send func()) {
	t.Helper()
	before := r.skipped(t)
	send()
	if skipped := r.skipped(t) - before; skipped < 25 || skipped > 30 {
		t.Errorf("%d packets are counted as having skipped the queue, want about 29", skipped)
	}
}

func (r *rig) refusesWithoutFQ(t *testing.T) {
	// A namespace of an earlier test may hold the module for a moment.
	testbed.Eventually(t, "sch_fq to unload", func() bool {
		err := unix.DeleteModule("sch_fq", unix.O_NONBLOCK)
		return err == nil || errors.Is(err, unix.ENOENT)
	})
	file := strings.TrimSpace(r.server.Exec(t, "modinfo -n sch_fq"))
	testbed.Check(t, os.Rename(file, file+".hidden"))
	defer func() { testbed.Check(t, os.Rename(file+".hidden", file)) }()

	wantWords(t, fmt.Sprint(r.apply(t, queuePolicy)), "sch_fq", "CONFIG_NET_SCH_FQ", "token-bucket")
	if live, err := r.limiter.Policy(); err != nil || live.Rules[0].Name != "default" {
		t.Errorf("the refusal changed the policy (%v)", err)
	}
	r.wantNoQueue(t)
}
