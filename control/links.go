package control

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// link attaches the program and commits the change. If it fails, it takes back what it did to the interfaces.
func (l *Limiter) link(c *change, s *attaching, mode XDPMode) (upgraded bool, err error) {
	programs, err := l.folder.Latest(l.maps)
	if err != nil {
		return false, probe.BlameKernel(err)
	}
	defer programs.Close()
	defer func() {
		if err != nil && c.live != nil {
			l.restore(programs, s)
		}
	}()
	if err := l.watchForAttach(c, programs, s); err != nil {
		return false, err
	}
	var links []*loader.Link
	for _, device := range s.added {
		link, err := loader.Attach(l.maps, programs, device, mode)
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
	if err := l.keepAndCommit(c, s, links); err != nil {
		return false, err
	}
	for _, link := range links {
		c.warn("forget an earlier "+link.Name, l.succeed(link, s.known))
	}
	return upgraded && c.live != nil, nil
}

// keepAndCommit pins new links first, because a pin can be taken back and a commit cannot. But a kill
// in between leaves them with the earlier policy, so there must be one, and it must cut no protected peer there.
func (l *Limiter) keepAndCommit(c *change, s *attaching, links []*loader.Link) error {
	pinFirst := c.live != nil && l.guard(c, s.joining, maps.Setting{}, c.before()) == nil
	if pinFirst {
		if err := l.keep(links); err != nil {
			return err
		}
	}
	if err := l.carryOut(c, slices.Concat(s.held, s.joining)); err != nil || pinFirst {
		return err
	}
	err := l.keep(links)
	if err != nil && c.live != nil {
		return fmt.Errorf("the policy is in force, but no interface was added: %w", err)
	}
	return err
}

func (l *Limiter) keep(links []*loader.Link) error {
	for _, link := range links {
		if err := l.folder.Keep(link); err != nil {
			return fmt.Errorf("%s: %w", link.Name, err)
		}
	}
	return nil
}

// succeed lets a link take the place of any earlier interface that had its name.
func (l *Limiter) succeed(link *loader.Link, known []Interface) (err error) {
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

// restore puts the interfaces back as a failed attach found them. That failure is the one to tell, so it reports none.
func (l *Limiter) restore(programs *loader.Programs, s *attaching) {
	for _, index := range s.joining {
		if slices.ContainsFunc(s.known, func(i Interface) bool { return i.Index == index }) {
			_, _ = l.folder.Suspend(index), l.folder.Describe(s.find(index)) // its pin may be the limiter's last
		} else {
			_ = l.folder.Release(index)
		}
	}
	present, _ := l.folder.Interfaces()
	for _, device := range s.moved {
		was := s.find(device.Attrs().Index)
		at := slices.IndexFunc(present, func(i Interface) bool { return i.Index == was.Index && i.XDP != was.XDP })
		if at >= 0 && l.move(programs, device, present[at], was.XDP) == nil {
			_ = l.folder.Describe(was)
		}
	}
	_ = l.matchEgress()
}

// move changes an interface's XDP mode. The kernel allows only one at a time,
// so this is the one change that leaves it unfiltered for a moment.
func (l *Limiter) move(programs *loader.Programs, device netlink.Link, was Interface, mode XDPMode) error {
	if err := l.folder.Suspend(was.Index); err != nil {
		return err
	}
	link, refusal := loader.Attach(l.maps, programs, device, mode)
	if refusal != nil {
		var err error
		if link, err = loader.Attach(l.maps, programs, device, was.XDP); err != nil {
			return fmt.Errorf("%w; and it is now unfiltered: %w", refusal, err)
		}
		link.Interface = was
	}
	defer link.Close()
	return cmp.Or(l.folder.Keep(link), refusal)
}
