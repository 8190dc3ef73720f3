package outgoing

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/maps"
)

const linkPrefix = "egress_"

func linkName(ifindex int) string { return fmt.Sprint(linkPrefix, ifindex) }

// hasTCX reports whether programs can attach without a qdisc, as they can from Linux 6.6.
func hasTCX() bool {
	const loopback = 1
	_, err := query(loopback)
	return err == nil
}

func query(ifindex int) (*link.QueryResult, error) {
	return link.QueryPrograms(link.QueryOptions{Target: ifindex, Attach: ebpf.AttachTCXEgress})
}

// openLink returns nil unless the pinned link is on the interface that now has this index.
func openLink(pins maps.Pins, ifindex int) (link.Link, clsact.Place) {
	l, err := link.LoadPinnedLink(pins.Path(linkName(ifindex)), nil)
	if err != nil {
		return nil, clsact.Place{}
	}
	info, infoErr := l.Info()
	if attached, err := query(ifindex); err == nil && infoErr == nil {
		for i, program := range attached.Programs {
			if id, _ := program.LinkID(); id == info.ID {
				return l, clsact.Place{Program: program.ID, First: i == 0}
			}
		}
	}
	_ = l.Close()
	return nil, clsact.Place{}
}

func setLink(pins maps.Pins, device netlink.Link, program *ebpf.Program) (err error) {
	ifindex := device.Attrs().Index
	l, place := openLink(pins, ifindex)
	if l != nil && !place.First { // a link cannot move, and a program cannot be on the list twice
		_ = l.Close()
		l = nil
	}
	if l != nil {
		err = l.Update(program)
	} else if err = RemoveLink(pins, ifindex); err == nil {
		l, err = link.AttachTCX(link.TCXOptions{Interface: ifindex, Program: program, Attach: ebpf.AttachTCXEgress, Anchor: link.Head()})
		if err == nil {
			err = l.Pin(pins.Path(linkName(ifindex)))
		}
	}
	if l != nil {
		_ = l.Close()
	}
	if err != nil {
		return fmt.Errorf("%s: attach to its egress: %w", device.Attrs().Name, err)
	}
	return nil
}

func keepOnlyLinks(pins maps.Pins, ifindexes []int) error {
	pinned, err := clsact.Numbered(pins, linkPrefix)
	for _, ifindex := range pinned {
		if !slices.Contains(ifindexes, ifindex) {
			err = errors.Join(err, RemoveLink(pins, ifindex))
		}
	}
	return err
}

// RemoveLink ends one tcx link, wherever its interface is now. It detaches first, because
// removing the pin ends a link only a moment later.
func RemoveLink(pins maps.Pins, ifindex int) error {
	if l, err := link.LoadPinnedLink(pins.Path(linkName(ifindex)), nil); err == nil {
		_ = errors.Join(l.Detach(), l.Close())
	}
	return pins.Remove(linkName(ifindex))
}
