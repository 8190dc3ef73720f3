// Package queue keeps the kernel plumbing in which a leaky bucket's packets
// wait, since XDP cannot delay a packet. A tc ingress filter on each interface
// stamps a waiting packet with its departure time and redirects it to an ifb
// device, whose fq qdisc hands it back at that time.
//
// Nothing here is pinned: the device and the filters are found by name. The
// device comes first and goes last, and records what else was made, so a
// process killed at any step leaves what the next one can finish or remove.
// Callers hold the limiter's lock.
package queue

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// The parts of the kernel that a queue takes.
var (
	moduleIFB    = probe.Module{Name: "ifb", Option: "CONFIG_IFB"}
	moduleFQ     = probe.Module{Name: "sch_fq", Option: "CONFIG_NET_SCH_FQ"}
	moduleClsact = probe.Module{Name: "sch_ingress", Option: "CONFIG_NET_SCH_INGRESS"}
	moduleBPF    = probe.Module{Name: "cls_bpf", Option: "CONFIG_NET_CLS_BPF"}
	moduleMirred = probe.Module{Name: "act_mirred", Option: "CONFIG_NET_ACT_MIRRED"}
)

// Supported names what the kernel is known to lack for a queue. It changes nothing.
func Supported() error {
	var missing []probe.Module
	for _, module := range []probe.Module{moduleIFB, moduleFQ, moduleClsact, moduleBPF, moduleMirred} {
		if probe.Lacks(module) {
			missing = append(missing, module)
		}
	}
	if missing == nil {
		return nil
	}
	return lacking(missing...)
}

func lacking(modules ...probe.Module) error {
	var described, names []string
	for _, module := range modules {
		described = append(described, fmt.Sprintf("%s (%s)", module.Name, module.Option))
		names = append(names, module.Name)
	}
	return &probe.Fault{
		Problem: "leaky-bucket needs " + strings.Join(described, " and ") + ", which this kernel lacks",
		Remedy: fmt.Sprintf(`install the kernel's extra modules and run "modprobe -a %s", or use token-bucket`,
			strings.Join(names, " ")),
	}
}

// Install makes the queue serve exactly these interfaces, with stamp as their
// classifier. It is safe to repeat, and replaces an older classifier without a
// gap. If it fails, what it added is gone again.
func Install(stamp *ebpf.Program, ifindexes []int) error {
	links, err := probe.Links()
	if err != nil {
		return err
	}
	links = slices.DeleteFunc(links, func(l netlink.Link) bool { return !slices.Contains(ifindexes, l.Attrs().Index) })
	for _, link := range links {
		if err := Bypassed(link); err != nil {
			return err
		}
	}
	before, err := hooked()
	if err != nil {
		return err
	}
	if err := install(stamp, links); err != nil {
		return errors.Join(err, keepOnly(before))
	}
	return keepOnly(ifindexes)
}

func install(stamp *ebpf.Program, links []netlink.Link) error {
	device, err := ensureDevice()
	if err != nil {
		return err
	}
	for _, link := range links {
		if err := hook(link, stamp, device); err != nil {
			return err
		}
	}
	return nil
}

// Remove takes the queue away, if there is one. Packets that are waiting get a
// moment to leave.
func Remove() error { return keepOnly(nil) }

// keepOnly unhooks all other interfaces, and removes the device with the last.
func keepOnly(ifindexes []int) error {
	device, err := findDevice()
	if err != nil {
		return err
	}
	current, err := hooked()
	if err != nil {
		return err
	}
	for _, ifindex := range append(current, device.claims()...) {
		if slices.Contains(ifindexes, ifindex) {
			continue
		}
		if err := unhook(ifindex, device); err != nil {
			return err
		}
	}
	if len(ifindexes) > 0 || device == nil {
		return nil
	}
	return device.remove()
}
