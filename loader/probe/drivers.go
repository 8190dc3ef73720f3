package probe

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// driversOfFloor lists the drivers that have native XDP in Linux 6.1, and
// whether each takes frames that span several buffers.
var driversOfFloor = map[string]bool{
	"atlantic": true, "bnxt_en": true, "bonding": true, "mlx5_core": true, "mvneta": true, "tun": true, "veth": true,

	"cpsw": false, "cpsw-switch": false, "ena": false, "fsl_dpa": false, "fsl_dpaa2_eth": false, "fsl_enetc": false,
	"funeth": false, "hv_netvsc": false, "i40e": false, "ice": false, "igb": false, "igc": false, "ixgbe": false,
	"ixgbevf": false, "mana": false, "mlx4_en": false, "mtk_soc_eth": false, "mvpp2": false, "netdevsim": false,
	"netsec": false, "nfp": false, "nicvf": false, "qede": false, "rvu-nicpf": false, "sfc": false, "sfc_siena": false,
	"st_gmac": false, "vif": false, "virtio_net": false,
}

// singleBufferMTU is the largest MTU at which a driver fits a frame into one
// XDP buffer, with pages of 4 KiB. Others are only known to take standardMTU.
var singleBufferMTU = map[string]int{"ena": 3498, "gve": 2032, "mlx5_core": 3498, "virtio_net": 3506}

const standardMTU = 1500

// WhyNotNative says why the driver refused native XDP with attachErr, and what
// mends it. Attaching by link returns a bare errno, so the reason is worked
// out from the facts that drivers check.
func WhyNotNative(link netlink.Link, attachErr error) string {
	var reasons []string
	for _, fault := range inspect(link).refusal(attachErr) {
		reasons = append(reasons, fault.Error())
	}
	return strings.Join(reasons, "; ")
}

func (n nic) refusal(err error) []*Fault {
	switch {
	case n.driver == "veth" && errors.Is(err, unix.ERANGE):
		return []*Fault{{"the MTU of the veth's peer is too large for native XDP", Run("ip link set dev PEER mtu %d", standardMTU)}}
	case n.driver == "veth" && errors.Is(err, unix.ENOSPC):
		return []*Fault{{
			"the veth driver needs as many receive queues as the peer has transmit queues for native XDP",
			Run("ethtool -L PEER tx %d", max(n.channels.RxCount, 1)),
		}}
	case n.driver == "virtio_net" && errors.Is(err, unix.EOPNOTSUPP):
		n.hostOffloads = true
	}
	if faults := n.obstacles(); faults != nil {
		return faults
	}
	if n.driver == "ixgbe" && errors.Is(err, unix.EINVAL) {
		// The one check that is left, and that ethtool cannot foresee.
		return []*Fault{{"the ixgbe driver has no native XDP while DCB is on, as it may be", Run("dcbtool sc %s dcb off", Word(n.name))}}
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return []*Fault{{fmt.Sprintf("the %s driver refused native XDP (%v)", n.driver, err), Run("dmesg | tail") + " for its reason"}}
}

// obstacles returns all that stands in the way of native XDP, so that one round of mending is enough.
func (n nic) obstacles() []*Fault {
	if n.bond != nil {
		return n.bondObstacles()
	}
	faults := slices.DeleteFunc([]*Fault{n.queueObstacle(), n.offloadObstacle(), n.ixgbeObstacle()}, func(f *Fault) bool { return f == nil })
	// Some drivers claim no support for as long as one of those obstacles stands.
	if len(faults) == 0 && !n.native {
		return []*Fault{n.unsupported()}
	}
	if fault := n.mtuObstacle(); fault != nil {
		faults = append(faults, fault)
	}
	if len(faults) == 0 {
		return nil
	}
	return faults
}

func (n nic) unsupported() *Fault {
	fault := &Fault{Problem: "the " + n.driver + " driver has no native XDP"}
	switch n.driver {
	case "802.1Q VLAN Support":
		fault = &Fault{"VLAN devices have no native XDP", "attach to the parent interface, where tagged packets are limited too"}
	case "bridge":
		fault.Remedy = "attach to the bridge's ports"
	case "macvlan", "ipvlan":
		fault.Remedy = "attach to the parent interface"
	}
	return fault
}

func (n nic) queueObstacle() *Fault {
	problem := "the " + n.driver + " driver needs half of its queues free for native XDP"
	switch c := n.channels; {
	case n.driver == "ena" && c.MaxCombined == 1:
		return &Fault{problem + ", and has only one", "use an instance type with more queues"}
	case n.driver == "ena" && 2*c.CombinedCount > c.MaxCombined:
		return &Fault{problem, Run("ethtool -L %s combined %d", Word(n.name), c.MaxCombined/2)}
	case n.driver == "gve" && n.native && c.MaxTx > 1 && (c.RxCount != c.TxCount || 2*c.TxCount > c.MaxTx):
		return &Fault{problem, Run("ethtool -L %s rx %[2]d tx %[2]d", Word(n.name), c.MaxTx/2)}
	}
	return nil
}

func (n nic) offloadObstacle() *Fault {
	switch {
	case n.hostOffloads:
		return &Fault{
			"the virtio_net driver has no native XDP while the host forces its offloads on the guest",
			"on the host, give the device ctrl_guest_offloads=on, or turn off guest_csum, guest_tso4, guest_tso6, guest_ecn and guest_ufo",
		}
	case n.lro && slices.Contains([]string{"gve", "hv_netvsc", "ixgbe", "mlx5_core"}, n.driver):
		return &Fault{"the " + n.driver + " driver has no native XDP while LRO is on", Run("ethtool -K %s lro off", Word(n.name))}
	case n.hardwareGRO && n.driver == "mlx5_core":
		return &Fault{"the mlx5_core driver has no native XDP while hardware GRO is on", Run("ethtool -K %s rx-gro-hw off", Word(n.name))}
	}
	return nil
}

func (n nic) ixgbeObstacle() *Fault {
	const mostCPUs = 128 // two for each of its XDP queues
	switch {
	case n.driver != "ixgbe":
		return nil
	case n.virtual > 0:
		return &Fault{
			"the ixgbe driver has no native XDP while SR-IOV is on",
			Run("echo 0 > %s", Word("/sys/class/net/"+n.name+"/device/sriov_numvfs")) + ", if no guest needs it",
		}
	case n.cpus > mostCPUs:
		return &Fault{
			fmt.Sprintf("the ixgbe driver has no native XDP with over %d possible CPUs, and there are %d", mostCPUs, n.cpus),
			fmt.Sprintf("boot with nr_cpus=%d", mostCPUs),
		}
	}
	return nil
}

func (n nic) mtuObstacle() *Fault {
	limit, known := singleBufferMTU[n.driver]
	switch {
	case n.jumbo || n.driver == "tun" || n.mtu <= max(limit, standardMTU):
		return nil
	case n.stridingRQ:
		return &Fault{
			fmt.Sprintf("with striding receive queues, this mlx5_core driver takes an MTU of at most %d with native XDP, not %d", limit, n.mtu),
			Run("ethtool --set-priv-flags %s rx_striding_rq off", Word(n.name)),
		}
	case known:
		return &Fault{
			fmt.Sprintf("the %s driver takes an MTU of at most %d with native XDP, not %d", n.driver, limit, n.mtu),
			Run("ip link set dev %s mtu %d", Word(n.name), limit),
		}
	}
	return &Fault{
		fmt.Sprintf("the %s driver needs a frame to fit one buffer for native XDP, which an MTU of %d may not", n.driver, n.mtu),
		Run("ip link set dev %s mtu %d", Word(n.name), standardMTU),
	}
}

func (n nic) bondObstacles() []*Fault {
	var names []string
	var faults []*Fault
	for _, member := range n.members {
		names = append(names, Word(member.name))
		for _, fault := range member.obstacles() {
			faults = append(faults, &Fault{"member " + member.name + ": " + fault.Problem, fault.Remedy})
		}
	}
	if mode := bondModeWithoutXDP(n.bond); mode != "" {
		faults = append(faults, &Fault{
			"a bond has no native XDP in mode " + mode,
			Run("xdplimit attach %s", strings.Join(names, " ")) + " instead; the members share one budget",
		})
	}
	return faults
}

func bondModeWithoutXDP(bond *netlink.Bond) string {
	switch bond.Mode {
	case netlink.BOND_MODE_BALANCE_RR, netlink.BOND_MODE_ACTIVE_BACKUP:
		return ""
	case netlink.BOND_MODE_802_3AD, netlink.BOND_MODE_BALANCE_XOR:
		if bond.XmitHashPolicy != netlink.BOND_XMIT_HASH_POLICY_VLAN_SRCMAC {
			return ""
		}
		return bond.Mode.String() + " with the hash policy vlan+srcmac"
	default:
		return bond.Mode.String()
	}
}
