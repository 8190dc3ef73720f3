package probe

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Dump repeats a netlink listing that the kernel gave up because something changed during it.
func Dump[T any](list func() ([]T, error)) ([]T, error) {
	const tries = 10
	for try := 1; ; try++ {
		if items, err := list(); try == tries || !errors.Is(err, netlink.ErrDumpInterrupted) {
			return items, err
		}
	}
}

// Addresses lists the addresses of this network namespace, of both families.
func Addresses() ([]netlink.Addr, error) {
	return Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
}

// Links lists the interfaces of this network namespace.
func Links() ([]netlink.Link, error) {
	links, err := Dump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	return links, nil
}

// Names lists the interfaces with these indexes, for a message.
func Names(ifindexes []int) string {
	var names []string
	for _, ifindex := range ifindexes {
		if link, err := netlink.LinkByIndex(ifindex); err == nil {
			names = append(names, link.Attrs().Name)
		}
	}
	return strings.Join(names, ", ")
}

// DefaultRoutes returns the interfaces that carry a default route, in any table.
func DefaultRoutes() ([]int, error) {
	routes, err := Dump(func() (defaults []netlink.Route, err error) {
		// A router has a million others, which are not kept in memory.
		keep := func(route netlink.Route) bool {
			if route.Dst != nil && route.Dst.Mask[0] == 0 {
				defaults = append(defaults, route)
			}
			return true
		}
		anyTable := &netlink.Route{Type: unix.RTN_UNICAST, Table: unix.RT_TABLE_UNSPEC}
		err = netlink.RouteListFilteredIter(netlink.FAMILY_ALL, anyTable, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE, keep)
		return defaults, err
	})
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	var ifindexes []int
	for _, route := range routes {
		if route.LinkIndex > 0 {
			ifindexes = append(ifindexes, route.LinkIndex)
		}
		for _, hop := range route.MultiPath {
			ifindexes = append(ifindexes, hop.LinkIndex)
		}
	}
	slices.Sort(ifindexes)
	return slices.Compact(ifindexes), nil
}
