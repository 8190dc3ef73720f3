package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// Pins are named by index, since a BPF file system refuses the dot of eth0.100.
const (
	linkPrefix  = "link_"
	aboutPrefix = "interface_"
)

// XDPMode says where the program runs.
type XDPMode string

// The modes. Auto is native where the driver allows, and else generic.
const (
	Auto    XDPMode = "auto"
	Native  XDPMode = "native"
	Generic XDPMode = "generic"
)

// Interface is one that the limiter was attached to.
type Interface struct {
	Name      string  `json:"name"`
	Index     int     `json:"index"`
	XDP       XDPMode `json:"xdp"`
	Requested XDPMode `json:"requested"`
	Reason    string  `json:"reason,omitempty"` // why it is not native
	Gone      bool    `json:"gone,omitempty"`   // deleted, or moved to another namespace

	FormerName string `json:"-"` // if it was renamed since it was attached
}

func linkName(index int) string  { return fmt.Sprint(linkPrefix, index) }
func aboutName(index int) string { return fmt.Sprint(aboutPrefix, index) }

// Interfaces lists the pinned links, by name.
func (f Folder) Interfaces() ([]Interface, error) {
	indexes, err := clsact.Numbered(f.Pins, linkPrefix)
	if err != nil {
		return nil, err
	}
	var interfaces []Interface
	for _, index := range indexes {
		about, err := f.describe(index)
		if err != nil {
			return nil, f.explain(err)
		}
		interfaces = append(interfaces, about)
	}
	slices.SortFunc(interfaces, func(a, b Interface) int { return cmp.Compare(a.Name, b.Name) })
	return interfaces, nil
}

// describe makes the best of damaged state, which detach must work on.
func (f Folder) describe(index int) (Interface, error) {
	about := Interface{Index: index}
	aboutErr := maps.GetJSON(f.Pins, aboutName(index), &about)
	device, deviceErr := netlink.LinkByIndex(index)
	info, linkErr := f.linkInfo(index)
	if err := errors.Join(aboutErr, deviceErr, linkErr); isHindrance(err) {
		return about, cmp.Or(linkErr, err)
	}
	// Deleting an interface leaves its link with index 0.
	about.Gone = deviceErr != nil || linkErr != nil || int(info.XDP().Ifindex) != index ||
		device.Attrs().Xdp == nil || !device.Attrs().Xdp.Attached
	if !about.Gone && about.Name != device.Attrs().Name {
		about.FormerName, about.Name = about.Name, device.Attrs().Name
	}
	return about, nil
}

func (f Folder) linkInfo(index int) (*link.Info, error) {
	l, err := link.LoadPinnedLink(f.Path(linkName(index)), nil)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	info, err := l.Info()
	if err == nil && info.XDP() == nil {
		return nil, fmt.Errorf("%s is no XDP link", linkName(index))
	}
	return info, err
}

// Describe records an interface under its present name.
func (f Folder) Describe(i Interface) error { return maps.PutJSON(f.Pins, aboutName(i.Index), i) }

// Link is an attachment that ends when it is closed, unless it was kept.
type Link struct {
	Interface
	link link.Link
}

// Attach puts the program on an interface.
func Attach(p *Programs, device netlink.Link, mode XDPMode) (*Link, error) {
	l := &Link{Interface: Interface{Name: device.Attrs().Name, Index: device.Attrs().Index, XDP: Native, Requested: mode}}
	var err error
	if mode != Generic {
		if l.link, err = attach(p, l.Index, link.XDPDriverMode); err == nil {
			return l, nil
		}
		if l.Reason = probe.WhyNotNative(device, err); mode == Native {
			return nil, fmt.Errorf("%s: %s", l.Name, l.Reason)
		}
	}
	l.XDP = Generic
	if l.link, err = attach(p, l.Index, link.XDPGenericMode); err != nil {
		return nil, fmt.Errorf("%s: attach in generic mode: %w", l.Name, err)
	}
	return l, nil
}

func attach(p *Programs, index int, flags link.XDPAttachFlags) (link.Link, error) {
	return link.AttachXDP(link.XDPOptions{Program: p.XdplimitEntry, Interface: index, Flags: flags})
}

// Close releases the link.
func (l *Link) Close() error { return l.link.Close() }

// Keep pins a link, so that it outlives the process.
func (f Folder) Keep(l *Link) error {
	if err := f.Describe(l.Interface); err != nil {
		return err
	}
	// A live link must never wait under another name: after a kill it would
	// filter unseen. So the dead one that it replaces steps aside, under a name
	// that still keeps the limiter in being.
	const retired = linkPrefix + "retired"
	path := f.Path(linkName(l.Index))
	if err := os.Rename(path, f.Path(retired)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := l.link.Pin(path); err != nil {
		return fmt.Errorf("pin %s: %w", path, err)
	}
	return f.Remove(retired)
}

// Suspend takes the program off an interface but keeps its pin, and with it
// the limiter, as if the interface had been deleted.
func (f Folder) Suspend(index int) error { return f.detach(linkName(index)) }

// Release takes the program off an interface for good.
func (f Folder) Release(index int) error {
	return errors.Join(f.unlink(linkName(index)), f.Remove(aboutName(index)))
}

func (f Folder) unlink(name string) error {
	_ = f.detach(name) // a damaged pin is still to be removed
	return f.Remove(name)
}

func (f Folder) detach(name string) error {
	l, err := link.LoadPinnedLink(f.Path(name), nil)
	if err != nil {
		return err
	}
	defer l.Close()
	return l.Detach()
}
