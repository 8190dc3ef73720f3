package queue

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// Check says what would keep an interface's packets from waiting in the queue.
// If they should be doing so now (inUse), it also checks the plumbing.
func Check(device netlink.Link, inUse bool) error {
	if err := Bypassed(device); err != nil || !inUse {
		return err
	}
	ours, others, err := filters(device.Attrs().Index, netlink.HANDLE_MIN_INGRESS)
	if err != nil {
		return err
	}
	name := probe.Word(device.Attrs().Name)
	if len(ours) == 0 || !deviceWorks() {
		return &probe.Fault{
			Problem: "the queue's tc filter, or its device " + DeviceName + ", was removed or changed",
			Remedy:  probe.Run("xdplimit attach %s", name),
		}
	}
	if len(others) > 0 || hasTCX(device) {
		return &probe.Fault{
			Problem: "other tc ingress filters run first: they see a token in place of a waiting packet's source MAC, " +
				"and what they accept for good does not wait",
			Remedy: fmt.Sprintf(`end those in "tc filter show dev %s ingress" and "bpftool net" with "continue" (TC_ACT_UNSPEC)`, name),
		}
	}
	return nil
}

func deviceWorks() bool {
	d, err := findDevice()
	if err != nil || d == nil || d.Attrs().OperState == netlink.OperDown {
		return false
	}
	qdiscs, _ := netlink.QdiscList(d)
	return slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "fq" })
}

// hasTCX looks for the programs that, from Linux 6.6 on, run before every filter.
func hasTCX(device netlink.Link) bool {
	found, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: ebpf.AttachTCXIngress})
	return err == nil && len(found.Programs) > 0
}
