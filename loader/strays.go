package loader

import (
	"errors"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/loader/outgoing"
	"github.com/xdplimit/xdplimit/loader/probe"
)

// Stray is an interface that came here from another network namespace, and
// brought that namespace's limiter with it.
type Stray struct {
	Interface
	home      Folder
	homeIndex int
}

// Strays finds those whose links are pinned beside this folder.
func (f Folder) Strays() (strays []Stray) {
	others := f.others()
	if len(others) == 0 {
		return nil
	}
	devices, _ := probe.Links()
	for _, device := range devices {
		if xdp := device.Attrs().Xdp; xdp == nil || !xdp.Attached {
			continue
		}
		for _, home := range others {
			if index, found := home.linkOn(device); found {
				strays = append(strays, Stray{Interface{Name: device.Attrs().Name, Index: device.Attrs().Index}, home, index})
			}
		}
	}
	return strays
}

// linkOn returns the index under which a device's link is pinned. A link does not say which
// namespace it is in, so it is known by its program and its present index.
func (f Folder) linkOn(device netlink.Link) (int, bool) {
	indexes, _ := clsact.Numbered(f.Pins, linkPrefix)
	indexes = slices.DeleteFunc(indexes, func(index int) bool {
		info, err := f.linkInfo(index)
		return err != nil || int(info.XDP().Ifindex) != device.Attrs().Index || uint32(info.Program) != device.Attrs().Xdp.ProgId
	})
	// Of two, one is at home under that index, and the other was renumbered when it moved.
	if len(indexes) > 1 {
		indexes = slices.DeleteFunc(indexes, func(index int) bool { return index == device.Attrs().Index })
	}
	if len(indexes) != 1 {
		return 0, false
	}
	return indexes[0], true
}

// Release takes the program off the interface. To its limiter that looks like
// a deleted interface, and if its namespace has gone, the state goes too.
func (s Stray) Release() error {
	err := errors.Join(s.home.Suspend(s.homeIndex), outgoing.RemoveLink(s.home.Pins, s.homeIndex))
	s.home.removeIfOrphaned()
	return err
}
