// Package outgoing lets the limiter see what the host sends, which is how it
// knows replies and open connections. It hooks a program into the egress of
// interfaces, and finds the connections that were open before that.
package outgoing

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// Interfaces returns where the program belongs: on the filtered interfaces,
// and on those with a default route in any table, since answers may leave by them.
func Interfaces(filtered []int) ([]int, error) {
	routes, err := probe.DefaultRoutes()
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(filtered, routes)))), err
}

// Install puts the program first on the egress of exactly these interfaces,
// where it outlives the process. It is safe to repeat, and replaces an older
// program without a gap. Since another program may end the chain, it also gets
// ahead of those that have come since. One interface's failure does not stop the others.
// Callers hold the limiter's lock.
func Install(pins maps.Pins, program *ebpf.Program, ifindexes []int) error {
	if hasTCX() {
		return install(pins, program, ifindexes, setLink)
	}
	return install(pins, program, ifindexes, setFilter)
}

type setter func(maps.Pins, netlink.Link, *ebpf.Program) error

func install(pins maps.Pins, program *ebpf.Program, ifindexes []int, set setter) error {
	devices, err := probe.Links()
	if err != nil {
		return err
	}
	for _, device := range devices {
		if slices.Contains(ifindexes, device.Attrs().Index) {
			err = errors.Join(err, set(pins, device, program))
		}
	}
	return errors.Join(err, keepOnly(pins, ifindexes))
}

// Remove takes the program off every interface.
func Remove(pins maps.Pins) error { return keepOnly(pins, nil) }

func keepOnly(pins maps.Pins, ifindexes []int) error {
	return errors.Join(keepOnlyLinks(pins, ifindexes), clsact.KeepOnly(pins, clsact.Egress, ifindexes))
}

func setFilter(pins maps.Pins, device netlink.Link, program *ebpf.Program) error {
	err := clsact.Set(pins, device, clsact.Filter{Direction: clsact.Egress, Program: program, Leads: true})
	if errors.Is(err, unix.ENOENT) {
		return &probe.Fault{
			Problem: fmt.Sprintf("recognising replies needs %s and %s, which this kernel lacks", clsact.ModuleQdisc.Option, clsact.ModuleFilter.Option),
			Remedy:  "install the kernel's extra modules, and " + probe.Run("modprobe -a %s %s", clsact.ModuleQdisc.Name, clsact.ModuleFilter.Name),
		}
	}
	return err
}

// Places says on which of these interfaces the limiter has a program, and how it stands there.
func Places(pins maps.Pins, ifindexes []int) (map[int]clsact.Place, error) {
	if !hasTCX() {
		return clsact.Places(clsact.Egress)
	}
	places := map[int]clsact.Place{}
	for _, ifindex := range ifindexes {
		if l, place := openLink(pins, ifindex); l != nil {
			places[ifindex] = place
			_ = l.Close()
		}
	}
	return places, nil
}
