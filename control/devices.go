package control

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/policy"
)

// checkHost returns the named devices, if this host and process can attach to them.
func checkHost(bpffs string, names []string) ([]netlink.Link, error) {
	if len(names) == 0 {
		return nil, policy.Invalidf("name an interface to attach to")
	}
	var devices []netlink.Link
	for _, name := range names {
		device, err := findDevice(name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(devices, func(d netlink.Link) bool { return d.Attrs().Index == device.Attrs().Index }) {
			devices = append(devices, device)
		}
	}
	if err := probe.Privileges(); err != nil {
		return nil, err
	}
	return devices, prepareBPFFS(bpffs)
}

// prepareBPFFS makes a named folder that is missing from a BPF file system.
func prepareBPFFS(dir string) error {
	if dir == "" {
		return probe.BPFFS(loader.DefaultBPFFS, false, true)
	}
	if err := probe.BPFFS(dir, true, true); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func findDevice(name string) (netlink.Link, error) {
	device, err := netlink.LinkByName(name)
	if err == nil {
		return device, probe.Framing(device)
	}
	all, listErr := probe.Links()
	if listErr != nil {
		return nil, fmt.Errorf("find interface %q: %w", name, err)
	}
	var names []string
	for _, d := range all[:min(len(all), 12)] {
		names = append(names, d.Attrs().Name)
	}
	return nil, fmt.Errorf("there is no interface %q: this network namespace has %s", name, strings.Join(names, ", "))
}

// attaching sorts the interfaces of one Attach.
type attaching struct {
	known   []Interface
	added   []netlink.Link // not filtered yet
	moved   []netlink.Link // filtered in the other mode
	held    []int          // indexes filtered already
	joining []int          // indexes of those added
}

func (l *Limiter) sortDevices(devices []netlink.Link, mode XDPMode) (s attaching, err error) {
	if s.known, err = l.folder.Interfaces(); err != nil {
		return s, err
	}
	if s.held, err = l.indexes(); err != nil {
		return s, err
	}
	for _, device := range devices {
		index := device.Attrs().Index
		if !slices.Contains(s.held, index) {
			s.added, s.joining = append(s.added, device), append(s.joining, index)
		} else if mode != loader.Auto && s.find(index).XDP != mode {
			s.moved = append(s.moved, device)
		}
	}
	if err := probe.Occupant(s.added...); err != nil {
		return s, err
	}
	return s, probe.Overlap(slices.Concat(s.held, s.joining))
}

func (s *attaching) find(index int) Interface {
	return s.known[slices.IndexFunc(s.known, func(i Interface) bool { return i.Index == index })]
}

// indexes returns the interfaces that are being filtered.
func (l *Limiter) indexes() ([]int, error) { return l.folder.Filtered() }
