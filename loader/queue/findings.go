package queue

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/loader/probe"
)

// Check says what keeps an interface's packets from waiting in the queue.
func Check(device netlink.Link) error {
	places, err := clsact.Places(clsact.Ingress)
	if err != nil {
		return err
	}
	name := probe.Word(device.Attrs().Name)
	place, hooked := places[device.Attrs().Index]
	if !hooked || !pairWorks(places) {
		return &probe.Fault{
			Problem: "the queue's tc filter, or its device " + DeviceName + ", was removed or changed",
			Remedy:  probe.Run("xdplimit attach %s", name),
		}
	}
	if !place.First || hasTCX(device) {
		return &probe.Fault{
			Problem: "other tc ingress filters run first: they see a waiting packet twice, once with a token in place of its source MAC, " +
				"and what they accept for good does not wait",
			Remedy: fmt.Sprintf(`end those in "tc filter show dev %s ingress" and "bpftool net" with "continue" (TC_ACT_UNSPEC)`, name),
		}
	}
	return nil
}

func pairWorks(places map[int]clsact.Place) bool {
	entrance, _ := find(DeviceName, "veth")
	exit, _ := find(exitName, "veth")
	if entrance == nil || exit == nil || entrance.Attrs().RawFlags&unix.IFF_LOWER_UP == 0 || places[exit.Attrs().Index].Program == 0 {
		return false
	}
	qdiscs, _ := netlink.QdiscList(entrance)
	return slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "fq" })
}

// hasTCX looks for the programs that, from Linux 6.6 on, run before every filter.
func hasTCX(device netlink.Link) bool {
	found, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: ebpf.AttachTCXIngress})
	return err == nil && len(found.Programs) > 0
}
