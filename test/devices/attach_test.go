//go:build vm

package devices

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
)

func (r *rig) fallsBackForOffloads(t *testing.T) {
	borrow(t, r.server, 4, "eth0")
	foreseen, refusal := r.doctor(t, "eth0"), r.refusal(t, "eth0", loader.Native)
	attached := r.attach(t, "eth0", loader.Auto)
	if attached.XDP != loader.Generic {
		t.Errorf("attached in %s mode", attached.XDP)
	}
	wantWords(t, attached.Reason, "virtio_net", "offloads", "ctrl_guest_offloads=on")
	wantWords(t, refusal, "eth0: "+attached.Reason)
	wantWords(t, foreseen, attached.Reason)
}

// The driver of Linux 6.1 needs generic mode for this, and that of 6.12 does not.
func (r *rig) takesJumboFrames(t *testing.T) {
	r.virtio(t)
	for _, host := range r.hosts() {
		testbed.Check(t, host.Netlink.LinkSetMTU(linkOf(t, host, "eth0"), 9000))
	}
	const remedy = "ip link set dev eth0 mtu 3506"
	foreseen := strings.Contains(r.doctor(t, "eth0"), remedy)
	attached := r.attach(t, "eth0", loader.Auto)
	t.Logf("%s mode %s", attached.XDP, attached.Reason)
	if generic := attached.XDP == loader.Generic; generic != foreseen || generic != strings.Contains(attached.Reason, remedy) {
		t.Errorf("doctor foresaw a refusal: %t", foreseen)
	}

	in, verdicts := listen(t, r.server, 7005), r.count(t, "jumbo")
	r.dial(t, r.client.IPv4, 7005, 9014-42).send(t, 5)
	in.take(t, 2)
	if passed, _ := verdicts.await(t, 5); passed != 2 || verdicts.read(t).Dropped.Bytes != 3*9014 {
		t.Errorf("%+v, want 2 passed and 3 dropped, of 9014 bytes each", verdicts.read(t))
	}

	r.server.Exec(t, remedy)
	r.attach(t, "eth0", loader.Native)
}

func addVLAN(t *testing.T, host *testbed.Host, parent, name string, id int) netlink.Link {
	t.Helper()
	vlan := &netlink.Vlan{LinkAttrs: named(name), VlanId: id}
	vlan.ParentIndex = linkOf(t, host, parent).Attrs().Index
	return add(t, host, vlan)
}

func (r *rig) limitsVLANs(t *testing.T) {
	for number, host := range r.hosts() {
		testbed.Check(t, host.Netlink.LinkSetUp(borrow(t, host, number, "eth0")))
		configure(t, host, addVLAN(t, host, "eth0", "eth0.100", 100))
	}
	r.introduce(t, "eth0.100")
	testbed.Check(t, r.server.Netlink.LinkSetUp(addVLAN(t, r.server, "eth0.100", "inner", 200)))

	for _, mode := range modes {
		t.Run("the parent in "+string(mode)+" mode", func(t *testing.T) {
			r.attach(t, "eth0", mode)
			r.paces(t)
			r.wantSkipped(t, func() { r.sendTwoTags(t, 7004) })
			wantWords(t, r.refusal(t, "eth0.100", loader.Auto), "charged twice", "eth0 covers both")
		})
	}
	t.Run("the VLAN device", func(t *testing.T) {
		wantWords(t, r.attach(t, "eth0.100", loader.Auto).Reason, "VLAN", "parent")
		r.paces(t)
		wantNear(t, gap.Seconds()*1000, "ms with a second tag", func() float64 {
			return pace(r.sendTwoTags(t, 7000))
		})
	})
}

func (r *rig) sendTwoTags(t *testing.T, port uint16) []arrival {
	t.Helper()
	in := listen(t, r.server, port)
	defer in.Close()
	packet := r.client.UDP(r.server.Host, port)
	packet.VLANs = []uint16{100, 200}
	tagged := packet.Bytes()
	binary.BigEndian.PutUint16(tagged[12:], frame.EtherVLAN) // the outer device is 802.1Q too
	testbed.Check(t, r.client.Send(slices.Repeat([][]byte{tagged}, 30)...))
	return in.take(t, 30)
}

func addBond(t *testing.T, host *testbed.Host, name string, mode netlink.BondMode, members ...netlink.Link) netlink.Link {
	t.Helper()
	bond := netlink.NewLinkBond(named(name))
	bond.Mode = mode
	add(t, host, bond)
	for _, member := range members {
		testbed.Check(t, host.Netlink.LinkSetMaster(member, bond))
	}
	return bond
}

func (r *rig) limitsBonds(t *testing.T) {
	for side, host := range r.hosts() {
		left, right := borrow(t, host, side, "left"), borrow(t, host, side+2, "right")
		configure(t, host, addBond(t, host, "bond0", netlink.BOND_MODE_BALANCE_RR, left, right))
	}
	r.introduce(t, "bond0")

	t.Run("its members", func(t *testing.T) {
		r.attach(t, "left", loader.Native)
		wantWords(t, r.doctor(t, "left"), "xdplimit attach right")
		r.attach(t, "right", loader.Native)
		r.pacesBothMembers(t)
		wantWords(t, r.refusal(t, "bond0", loader.Auto), "member left")
	})
	for _, mode := range modes {
		t.Run("in "+string(mode)+" mode", func(t *testing.T) {
			r.attach(t, "bond0", mode)
			r.pacesBothMembers(t)
			wantWords(t, r.refusal(t, "left", loader.Auto), "under bond0")
		})
	}
	t.Run("in a mode without native XDP", func(t *testing.T) {
		addBond(t, r.server, "bond1", netlink.BOND_MODE_BALANCE_ALB)
		wantWords(t, r.refusal(t, "bond1", loader.Native), "balance-alb")
	})
}

// pacesBothMembers shows that they share one budget. It has two senders, so
// that no order is expected of packets that take two ways.
func (r *rig) pacesBothMembers(t *testing.T) {
	t.Helper()
	received := func(name string) uint64 { return linkOf(t, r.server, name).Attrs().Statistics.RxPackets }
	left, right := received("left"), received("right")
	r.bursts(t, "source", r.dial(t, r.client.IPv4, 7000, small), r.dial(t, r.client.IPv4, 7000, small))
	if left, right = received("left")-left, received("right")-right; min(left, right) < 20 {
		t.Errorf("the members received %d and %d packets, want both in use", left, right)
	}
}

func (r *rig) refusesMultipointGRE(t *testing.T) {
	r.server.Exec(t, "ip link add hub type gre local 192.0.2.1 key 1")
	wantWords(t, r.refusal(t, "hub", loader.Auto), "hub", "no single remote address")
}
