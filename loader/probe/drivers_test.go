package probe

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// None of these drivers is run here: each case gives the facts that the driver would report.
func TestRefusalNamesEveryObstacleAndItsRemedy(t *testing.T) {
	ena := func(mtu int, queues, of uint32) nic {
		return nic{name: "ens5", driver: "ena", mtu: mtu, channels: ethtool.Channels{CombinedCount: queues, MaxCombined: of}, native: 2*queues <= of}
	}
	bond := func(mode netlink.BondMode, members ...nic) nic {
		return nic{name: "bond0", driver: "bonding", mtu: 1500, bond: &netlink.Bond{Mode: mode}, members: members}
	}
	const (
		halve = `the ena driver needs half of its queues free for native XDP: run "ethtool -L ens5 combined 4"`
		lower = `the ena driver takes an MTU of at most 3498 with native XDP, not 9001: run "ip link set dev ens5 mtu 3498"`
	)
	for name, c := range map[string]struct {
		nic   nic
		errno unix.Errno
		want  []string
	}{
		"ena as EC2 boots it":    {ena(9001, 8, 8), unix.EINVAL, []string{halve, lower}},
		"ena with queues halved": {ena(9001, 4, 8), unix.EINVAL, []string{lower}},
		"ena with MTU lowered":   {ena(3498, 5, 8), unix.EINVAL, []string{halve}},
		"ena with one queue": {ena(1500, 1, 1), unix.EINVAL, []string{
			"the ena driver needs half of its queues free for native XDP, and has only one: use an instance type with more queues"}},
		"ena for a reason unknown": {ena(1500, 4, 8), unix.ENOMEM, []string{
			`the ena driver refused native XDP (cannot allocate memory): run "dmesg | tail" for its reason`}},
		"gve": {nic{name: "ens4", driver: "gve", mtu: 1460, native: true, lro: true, channels: ethtool.Channels{RxCount: 4, TxCount: 4, MaxRx: 4, MaxTx: 4}}, unix.EINVAL, []string{
			`the gve driver needs half of its queues free for native XDP: run "ethtool -L ens4 rx 2 tx 2"`,
			`the gve driver has no native XDP while LRO is on: run "ethtool -K ens4 lro off"`}},
		"mlx5 with LRO and jumbo frames": {nic{name: "eth0", driver: "mlx5_core", mtu: 9000, native: true, jumbo: true, lro: true}, unix.EINVAL, []string{
			`the mlx5_core driver has no native XDP while LRO is on: run "ethtool -K eth0 lro off"`}},
		"ixgbe with jumbo frames": {nic{name: "eth0", driver: "ixgbe", mtu: 9000, native: true}, unix.EINVAL, []string{
			`the ixgbe driver needs a frame to fit one buffer for native XDP, which an MTU of 9000 may not: run "ip link set dev eth0 mtu 1500"`}},
		"mlx5 of Linux 6.1 with jumbo frames": {nic{name: "eth0", driver: "mlx5_core", mtu: 9000, native: true, stridingRQ: true, hardwareGRO: true}, unix.EINVAL, []string{
			`the mlx5_core driver has no native XDP while hardware GRO is on: run "ethtool -K eth0 rx-gro-hw off"`,
			`with striding receive queues, this mlx5_core driver takes an MTU of at most 3498 with native XDP, not 9000: run "ethtool --set-priv-flags eth0 rx_striding_rq off"`}},
		"ixgbe with many CPUs": {nic{name: "eth0", driver: "ixgbe", native: true, cpus: 192}, unix.ENOMEM, []string{
			"the ixgbe driver has no native XDP with over 128 possible CPUs, and there are 192: boot with nr_cpus=128"}},
		"ixgbe with SR-IOV": {nic{name: "eth0", driver: "ixgbe", native: true, virtual: 2}, unix.EINVAL, []string{
			`the ixgbe driver has no native XDP while SR-IOV is on: run "echo 0 > /sys/class/net/eth0/device/sriov_numvfs", if no guest needs it`}},
		"ixgbe with DCB": {nic{name: "eth0", driver: "ixgbe", native: true, cpus: 128}, unix.EINVAL, []string{
			`the ixgbe driver has no native XDP while DCB is on, as it may be: run "dcbtool sc eth0 dcb off"`}},
		"no support, whatever the MTU": {nic{name: "eth0", driver: "e1000e", mtu: 9000}, unix.EOPNOTSUPP, []string{"the e1000e driver has no native XDP"}},
		"veth with a large peer": {nic{name: "eth0", driver: "veth", native: true}, unix.ERANGE, []string{
			`the MTU of the veth's peer is too large for native XDP: run "ip link set dev PEER mtu 1500"`}},
		"bond of a member that refuses": {bond(netlink.BOND_MODE_ACTIVE_BACKUP, ena(1500, 8, 8)), unix.EINVAL, []string{"member ens5: " + halve}},
		"bond in a mode without XDP": {bond(netlink.BOND_MODE_BALANCE_ALB, ena(1500, 1, 2)), unix.EOPNOTSUPP, []string{
			`a bond has no native XDP in mode balance-alb: run "xdplimit attach ens5" instead; the members share one budget`}},
		"a name that a shell would act on": {nic{name: "a;b'c", driver: "hv_netvsc", native: true, lro: true}, unix.EOPNOTSUPP, []string{
			`the hv_netvsc driver has no native XDP while LRO is on: run "ethtool -K 'a;b'\''c' lro off"`}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, fault := range c.nic.refusal(fmt.Errorf("create link: %w", c.errno)) {
				got = append(got, fault.Error())
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestDoctorForeseesWhatAttachWouldSay(t *testing.T) {
	n := nic{name: "ens5", driver: "ena", mtu: 9001, channels: ethtool.Channels{CombinedCount: 2, MaxCombined: 2}}
	findings, faults := n.modeFindings(""), n.refusal(unix.EINVAL)
	if len(findings) != 2 || len(faults) != 2 {
		t.Fatalf("findings %v, faults %v: want two of each", findings, faults)
	}
	for i, fault := range faults {
		if f := findings[i]; f.Level != Warning || !strings.HasSuffix(f.Detail, fault.Problem) || f.Remedy != fault.Remedy {
			t.Errorf("doctor says %+v, attach says %q", f, fault)
		}
	}
}

func TestFixedHostOffloads(t *testing.T) {
	for features, want := range map[string]bool{"": false, "11000001100": true, "11100001100": false, "10000000000": false, "00000001000": true} {
		if got := fixedHostOffloads(features); got != want {
			t.Errorf("features %q: got %t, want %t", features, got, want)
		}
	}
}

func TestStrippedVLANTagsAreNamedWithTheirRemedy(t *testing.T) {
	filtering := true
	stripping := nic{name: "eth0", stripsTags: true}
	for name, c := range map[string]struct {
		nic    nic
		above  netlink.Link
		remedy string
	}{
		"a VLAN device":       {stripping, &netlink.Vlan{}, `run "ethtool -K eth0 rxvlan off"`},
		"a bridge with VLANs": {stripping, &netlink.Bridge{VlanFiltering: &filtering}, `run "ethtool -K eth0 rxvlan off"`},
		"a bond's member":     {nic{name: "bond0", stripsTags: true, bond: &netlink.Bond{}, members: []nic{{name: "eth1"}, stripping}}, &netlink.Vlan{}, `run "ethtool -K eth0 rxvlan off"`},
		"no VLANs":            {stripping, &netlink.Bridge{}, ""},
		"tags left on":        {nic{name: "eth0"}, &netlink.Vlan{}, ""},
	} {
		got := ""
		if fault := c.nic.strippedTags([]netlink.Link{c.above}); fault != nil {
			got = fault.Remedy
		}
		if got != c.remedy {
			t.Errorf("%s: the remedy is %q, want %q", name, got, c.remedy)
		}
	}
}
