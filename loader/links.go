package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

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
func Attach(m *maps.Maps, p *Programs, device netlink.Link, mode XDPMode) (*Link, error) {
	l := &Link{Interface: Interface{Name: device.Attrs().Name, Index: device.Attrs().Index, XDP: Native, Requested: mode}}
	entry := p.XdplimitEntry
	var err error
	if probe.IsTunnel(device) {
		if entry, err = loadTunnelEntry(m); err != nil {
			return nil, fmt.Errorf("%s: %w", l.Name, err)
		}
		defer entry.Close()
	}
	if mode != Generic {
		if l.link, l.Reason = attachNatively(entry, device); l.link != nil {
			return l, nil
		} else if mode == Native {
			return nil, fmt.Errorf("%s: %s", l.Name, l.Reason)
		}
	}
	l.XDP = Generic
	if l.link, err = attach(entry, l.Index, link.XDPGenericMode); err != nil {
		return nil, fmt.Errorf("%s: attach in generic mode: %w", l.Name, err)
	}
	return l, nil
}

func attachNatively(entry *ebpf.Program, device netlink.Link) (_ link.Link, whyNot string) {
	if probe.IsTunnel(device) { // tun would accept, but has a native path only for Ethernet frames
		return nil, probe.OnlyGeneric
	}
	l, err := attach(entry, device.Attrs().Index, link.XDPDriverMode)
	if err != nil {
		return nil, probe.WhyNotNative(device, err)
	}
	return l, ""
}

func attach(entry *ebpf.Program, index int, flags link.XDPAttachFlags) (link.Link, error) {
	return link.AttachXDP(link.XDPOptions{Program: entry, Interface: index, Flags: flags})
}

// Close releases the link.
func (l *Link) Close() error { return l.link.Close() }

// Keep pins a link, so that it outlives the process.
func (f Folder) Keep(l *Link) error {
	if err := f.Describe(l.Interface); err != nil {
		return err
	}
	// The new link is pinned under its final name at once. Under a temporary one, a kill
	// would leave it filtering where no command looks. So the dead link is renamed instead.
	// Its new name still counts as a link, since a limiter with none no longer exists.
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

// Filtered returns the indexes of the interfaces that are being filtered.
func (f Folder) Filtered() (indexes []int, err error) {
	interfaces, err := f.Interfaces()
	for _, i := range interfaces {
		if !i.Gone {
			indexes = append(indexes, i.Index)
		}
	}
	return indexes, err
}

// LinkedPrograms returns the program of each link that is on an interface.
func (f Folder) LinkedPrograms() (ids []ebpf.ProgramID) {
	indexes, _ := clsact.Numbered(f.Pins, linkPrefix)
	for _, index := range indexes {
		if info, err := f.linkInfo(index); err == nil && info.XDP().Ifindex != 0 {
			ids = append(ids, info.Program)
		}
	}
	return ids
}

// UpdateLinks gives every link another program. No packet goes unjudged, but
// some drivers reset the NIC, so only the upgrade from layout 1 does this.
func (f Folder) UpdateLinks(program *ebpf.Program) error {
	names, err := f.Names(linkPrefix)
	for _, name := range names {
		l, loadErr := link.LoadPinnedLink(f.Path(name), nil)
		if loadErr != nil {
			return f.Damaged(loadErr)
		}
		if updateErr := l.Update(program); !errors.Is(updateErr, unix.ENOLINK) {
			err = errors.Join(err, updateErr)
		}
		err = errors.Join(err, l.Close())
	}
	return err
}
