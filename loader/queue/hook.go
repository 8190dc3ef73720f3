package queue

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/probe"
)

const (
	filterName   = "xdplimit"
	filterHandle = 0x78646c
	// A packet that comes back from the queue skips tc, so every other filter
	// must have seen it before: the limiter's is the last.
	filterPriority = 0xffff
)

// hook puts the limiter's filter on link, in place of an older one.
func hook(link netlink.Link, stamp *ebpf.Program, d *device) error {
	name, ifindex := link.Attrs().Name, link.Attrs().Index
	if err := ensureClsact(link, d); errors.Is(err, unix.ENOENT) {
		return lacking(moduleClsact)
	} else if err != nil {
		return fmt.Errorf("%s: add a clsact qdisc: %w", name, err)
	}
	switch err := setFilter(ifindex, stamp, d); {
	case errors.Is(err, unix.ENOENT):
		return lacking(moduleBPF, moduleMirred)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EOPNOTSUPP):
		return &probe.Fault{
			Problem: fmt.Sprintf("%s: leaky-bucket cannot add its tc ingress filter (%v)", name, err),
			Remedy:  fmt.Sprintf("leave priority %d free, and share no filter block with other devices", filterPriority),
		}
	case err != nil:
		return fmt.Errorf("%s: add a tc filter: %w", name, err)
	}
	return nil
}

// ensureClsact makes do with an ingress qdisc, which takes the same filters.
func ensureClsact(link netlink.Link, d *device) error {
	with, err := withIngress()
	if err != nil || slices.Contains(with, link.Attrs().Index) {
		return err
	}
	if err := d.claim(link.Attrs().Index); err != nil {
		return err
	}
	return netlink.QdiscAdd(clsact(link.Attrs().Index))
}

func clsact(ifindex int) netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: ifindex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
}

// setFilter redirects with a mirred action, because on Linux 6.1 a program's
// own redirect to an ifb loses the packet. The netlink package cannot give a
// BPF filter an action, hence the request by hand.
func setFilter(ifindex int, stamp *ebpf.Program, d *device) error {
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_BPF_FD, nl.Uint32Attr(uint32(stamp.FD())))
	options.AddRtAttr(nl.TCA_BPF_NAME, nl.ZeroTerminated(filterName))
	redirect := []netlink.Action{netlink.NewMirredAction(d.Attrs().Index)}
	if err := netlink.EncodeActions(options.AddRtAttr(nl.TCA_BPF_ACT, nil), redirect); err != nil {
		return err
	}
	request := nl.NewNetlinkRequest(unix.RTM_NEWTFILTER, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{
		Ifindex: int32(ifindex),
		Handle:  filterHandle,
		Parent:  netlink.HANDLE_MIN_INGRESS,
		Info:    netlink.MakeHandle(filterPriority, nl.Swap16(unix.ETH_P_ALL)),
	})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bpf")))
	request.AddData(options)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// unhook removes the limiter's filter, and its clsact qdisc unless someone has put filters there since.
func unhook(ifindex int, d *device) error {
	ours, others, err := filters(ifindex, netlink.HANDLE_MIN_INGRESS)
	if err != nil {
		return err
	}
	for _, filter := range ours {
		filter.Fd = -1
		if err := netlink.FilterDel(filter); !gone(err) {
			return fmt.Errorf("remove the tc filter of interface %d: %w", ifindex, err)
		}
	}
	if !d.claimed(ifindex) {
		return nil
	}
	_, egress, err := filters(ifindex, netlink.HANDLE_MIN_EGRESS)
	if err != nil {
		return err
	}
	if len(others)+len(egress) == 0 {
		// EINVAL is the answer when the qdisc has been removed already.
		if err := netlink.QdiscDel(clsact(ifindex)); !gone(err) && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("remove the clsact qdisc of interface %d: %w", ifindex, err)
		}
	}
	return d.release(ifindex)
}

func gone(err error) bool {
	return err == nil || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}

// hooked returns the interfaces that have a filter of the limiter's.
func hooked() ([]int, error) {
	candidates, err := withIngress()
	if err != nil {
		return nil, err
	}
	var found []int
	for _, ifindex := range candidates {
		ours, _, err := filters(ifindex, netlink.HANDLE_MIN_INGRESS)
		if err != nil {
			return nil, err
		}
		if len(ours) > 0 {
			found = append(found, ifindex)
		}
	}
	return found, nil
}

// withIngress returns the interfaces that have a clsact or ingress qdisc.
func withIngress() ([]int, error) {
	qdiscs, err := netlink.QdiscList(nil)
	if err != nil {
		return nil, fmt.Errorf("list qdiscs: %w", err)
	}
	var found []int
	for _, qdisc := range qdiscs {
		if kind := qdisc.Type(); kind == "clsact" || kind == "ingress" {
			found = append(found, qdisc.Attrs().LinkIndex)
		}
	}
	return found, nil
}

// filters lists one direction of an interface's filters.
func filters(ifindex int, direction uint32) (ours []*netlink.BpfFilter, others []netlink.Filter, err error) {
	all, err := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: ifindex}}, direction)
	if err != nil {
		return nil, nil, fmt.Errorf("list the tc filters of interface %d: %w", ifindex, err)
	}
	for _, filter := range all {
		if program, ok := filter.(*netlink.BpfFilter); ok && program.Name == filterName && program.Handle == filterHandle {
			ours = append(ours, program)
		} else {
			others = append(others, filter)
		}
	}
	return ours, others, nil
}
