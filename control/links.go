package control

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
)

// link attaches the program and commits the change. It pins new links last, so
// that after any earlier failure they end with the process.
func (l *Limiter) link(c *change, s *attaching, mode XDPMode) (upgraded bool, err error) {
	programs, err := l.folder.Latest(l.maps)
	if err != nil {
		return false, probe.BlameKernel(err)
	}
	defer programs.Close()
	defer func() {
		if err != nil && c.live != nil {
			_ = l.matchEgress() // the first error is the one to tell
		}
	}()
	if err := l.watchForAttach(c, programs, s); err != nil {
		return false, err
	}
	var links []*loader.Link
	for _, device := range s.added {
		link, err := loader.Attach(programs, device, mode)
		if err != nil {
			return false, err
		}
		defer link.Close()
		links = append(links, link)
	}
	for _, device := range s.moved {
		if err := l.move(programs, device, s.find(device.Attrs().Index), mode); err != nil {
			return false, err
		}
	}
	if upgraded, err = l.folder.Adopt(l.maps, programs); err != nil {
		return false, err
	}
	if err := l.carryOut(c, slices.Concat(s.held, s.joining)); err != nil {
		return false, err
	}
	for _, link := range links {
		if err := l.keep(link, s.known); err != nil {
			return false, err
		}
	}
	return upgraded && c.live != nil, nil
}

// keep pins a link. It takes the place of any earlier interface that had its name.
func (l *Limiter) keep(link *loader.Link, known []Interface) error {
	err := l.folder.Keep(link)
	for _, old := range known {
		switch {
		case err != nil || old.Index == link.Index:
		case old.Gone && old.Name == link.Name:
			err = l.folder.Release(old.Index)
		case old.FormerName == link.Name:
			err = l.folder.Describe(old)
		}
	}
	return err
}

// move changes an interface's XDP mode. The kernel allows only one at a time,
// so this is the one change that leaves it unfiltered for a moment.
func (l *Limiter) move(programs *loader.Programs, device netlink.Link, was Interface, mode XDPMode) error {
	if err := l.folder.Suspend(was.Index); err != nil {
		return err
	}
	link, refusal := loader.Attach(programs, device, mode)
	if refusal != nil {
		var err error
		if link, err = loader.Attach(programs, device, was.XDP); err != nil {
			return fmt.Errorf("%w; and it is now unfiltered: %w", refusal, err)
		}
		link.Interface = was
	}
	defer link.Close()
	return cmp.Or(l.folder.Keep(link), refusal)
}
