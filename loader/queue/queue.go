// Package queue keeps the kernel plumbing in which a leaky bucket's packets
// wait, since XDP cannot delay a packet. A tc ingress filter on each interface
// stamps a waiting packet with its departure time and sends it into a veth
// pair, whose fq qdisc holds it. A filter at the far end hands it back to its
// interface, where it meets other tc filters and nftables like any packet.
//
// An ifb device would be simpler, but the kernel lets what returns from one
// skip the nftables ingress hook.
//
// Everything is found by name, so a process killed at any step leaves what
// the next one can finish or remove. Callers hold the limiter's lock.
package queue

import (
	"errors"
	"fmt"
	stdmaps "maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// The parts of the kernel that a queue takes, beside those of any filter.
var (
	moduleVeth   = probe.Module{Name: "veth", Option: "CONFIG_VETH"}
	moduleFQ     = probe.Module{Name: "sch_fq", Option: "CONFIG_NET_SCH_FQ"}
	moduleMirred = probe.Module{Name: "act_mirred", Option: "CONFIG_NET_ACT_MIRRED"}
)

// Supported names what the kernel is known to lack for a queue. It changes nothing.
func Supported() error {
	var missing []probe.Module
	for _, module := range []probe.Module{moduleVeth, moduleFQ, clsact.ModuleQdisc, clsact.ModuleFilter, moduleMirred} {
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
func Install(pins maps.Pins, stamp *ebpf.Program, ifindexes []int) error {
	before, err := clsact.Places(clsact.Ingress)
	if err != nil {
		return err
	}
	exit, err := install(pins, stamp, ifindexes)
	switch {
	case err == nil:
		return errors.Join(clsact.KeepOnly(pins, clsact.Ingress, append(slices.Clip(ifindexes), exit)), removeIFB(pins))
	case len(before) == 0:
		return errors.Join(err, Remove(pins))
	}
	return errors.Join(err, clsact.KeepOnly(pins, clsact.Ingress, slices.Collect(stdmaps.Keys(before))))
}

// Prepare makes the queue's devices, so that an Install that follows is quick.
func Prepare(pins maps.Pins) error {
	_, _, err := ensurePair(pins)
	return err
}

// install returns the index of the pair's far end.
func install(pins maps.Pins, stamp *ebpf.Program, ifindexes []int) (int, error) {
	entrance, exit, err := ensurePair(pins)
	if err != nil {
		return 0, err
	}
	links, err := probe.Links()
	if err != nil {
		return 0, err
	}
	// Unlike a program's own redirect on Linux 6.1, mirred marks the packet as
	// redirected. That keeps generic XDP from judging it again when it returns.
	filter := clsact.Filter{Direction: clsact.Ingress, Program: stamp, Action: netlink.NewMirredAction(entrance.Attrs().Index)}
	for _, link := range links {
		if slices.Contains(ifindexes, link.Attrs().Index) && !probe.IsTunnel(link) { // its packets have no MAC address for the ticket
			if err := setFilter(pins, link, filter); err != nil {
				return 0, err
			}
		}
	}
	return exit.Attrs().Index, nil
}

func setFilter(pins maps.Pins, link netlink.Link, filter clsact.Filter) error {
	err := clsact.Set(pins, link, filter)
	if errors.Is(err, unix.ENOENT) {
		return lacking(clsact.ModuleQdisc, clsact.ModuleFilter, moduleMirred)
	}
	return err
}

// Remove takes the queue away, if there is one. Packets that are waiting get a
// moment to leave.
func Remove(pins maps.Pins) error {
	if err := removeIFB(pins); err != nil {
		return err
	}
	entrance, errEntrance := find(DeviceName, "veth")
	exit, errExit := find(exitName, "veth")
	if err := errors.Join(errEntrance, errExit); err != nil {
		return err
	}
	if entrance != nil && exit != nil {
		if err := clsact.KeepOnly(pins, clsact.Ingress, []int{exit.Attrs().Index}); err != nil {
			return err
		}
	}
	return errors.Join(drainAndRemove(entrance), clsact.KeepOnly(pins, clsact.Ingress, nil))
}
