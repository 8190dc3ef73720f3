package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Attachment says what to attach, and where.
type Attachment struct {
	Interfaces []string
	XDP        XDPMode // empty is auto
	// Edit gets a copy of the live policy, or an empty one at the first attach.
	// Nil joins the running limiter, and gives ErrNotAttached if there is none.
	Edit func(*policy.Policy) error
	Options
}

// Attach starts the limiter, or adds interfaces to it, and brings its program
// up to this binary's. It is safe to repeat, and a failure leaves what was
// running as it was.
func Attach(bpffs string, a Attachment) (*Limiter, *Outcome, error) {
	devices, err := checkHost(bpffs, a.Interfaces)
	if err != nil {
		return nil, nil, err
	}
	l := &Limiter{}
	if l.folder, err = loader.Locate(bpffs); err != nil {
		return nil, nil, err
	}
	unlock, err := l.folder.Lock()
	if err != nil {
		return nil, nil, err
	}
	defer unlock()

	var live *maps.Live
	l.maps, err = l.folder.Open()
	first := errors.Is(err, ErrNotAttached) && a.Edit != nil
	if first {
		l.maps, err = l.folder.Create()
	} else if err == nil {
		live, err = l.live()
	}
	var outcome *Outcome
	if err == nil {
		outcome, err = l.attach(live, devices, a)
	}
	if first && (err != nil || a.DryRun) {
		_ = l.destroy() // the first error is the one to tell
	}
	if err != nil {
		if l.maps != nil {
			_ = l.Close()
		}
		return nil, nil, err
	}
	return l, outcome, nil
}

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
	if err := cmp.Or(probe.Kernel(), probe.Privileges()); err != nil {
		return nil, err
	}
	return devices, probe.BPFFS(cmp.Or(bpffs, loader.DefaultBPFFS), bpffs != "", true)
}

func findDevice(name string) (netlink.Link, error) {
	device, err := netlink.LinkByName(name)
	if err == nil {
		return device, probe.Ethernet(device)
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
			if err := probe.Occupant(device); err != nil {
				return s, err
			}
			s.added, s.joining = append(s.added, device), append(s.joining, index)
		} else if mode != loader.Auto && s.find(index).XDP != mode {
			s.moved = append(s.moved, device)
		}
	}
	return s, probe.Overlap(slices.Concat(s.held, s.joining))
}

func (s *attaching) find(index int) Interface {
	return s.known[slices.IndexFunc(s.known, func(i Interface) bool { return i.Index == index })]
}

func (l *Limiter) attach(live *maps.Live, devices []netlink.Link, a Attachment) (*Outcome, error) {
	mode := cmp.Or(a.XDP, loader.Auto)
	s, err := l.sortDevices(devices, mode)
	if err != nil {
		return nil, err
	}
	c, err := l.prepare(live, func(s *maps.Setting) error {
		if a.Edit == nil {
			return nil
		}
		return a.Edit(s.Policy)
	}, a.Options)
	if err != nil {
		return nil, err
	}
	if err := l.guardAttach(c, &s); err != nil {
		return nil, err
	}
	if a.ConfirmWithin > 0 && live != nil && len(s.added) > 0 {
		return nil, policy.Invalidf("--confirm-within can undo a policy, but not the adding of %s to a running limiter: "+
			"attach it without, then change the policy", s.added[0].Attrs().Name)
	}
	outcome := c.outcome()
	if a.DryRun {
		return outcome, l.carryOut(c, nil)
	}
	if outcome.Upgraded, err = l.link(c, &s, mode); err != nil {
		return nil, err
	}
	all, err := l.folder.Interfaces()
	outcome.Interfaces = slices.DeleteFunc(all, func(i Interface) bool {
		return !slices.ContainsFunc(devices, func(d netlink.Link) bool { return d.Attrs().Index == i.Index })
	})
	return outcome, err
}

// guardAttach refuses to cut a lifeline: by the change on the interfaces that
// are filtered already, and by all that is or will be in force on new ones.
func (l *Limiter) guardAttach(c *proposal, s *attaching) error {
	unfiltered := maps.Setting{}
	err := cmp.Or(l.guard(s.held, c.before(), c.after, c.Options), l.guard(s.joining, unfiltered, c.after, c.Options))
	if err != nil || c.live == nil || c.live.Pending == 0 {
		return err
	}
	return l.guard(s.joining, unfiltered, c.live.Manifest.Fallback.Setting, c.Options)
}

// link does the steps that can fail for a reason of the user's first, while
// new links still end with the process, and pins those last.
func (l *Limiter) link(c *proposal, s *attaching, mode XDPMode) (upgraded bool, err error) {
	programs, err := l.folder.Latest(l.maps)
	if err != nil {
		return false, err
	}
	defer programs.Close()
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
	if upgraded, err = l.folder.Adopt(programs); err != nil {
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

// keep pins a link in place of any that an earlier interface of its name left.
func (l *Limiter) keep(link *loader.Link, known []Interface) error {
	err := l.folder.Keep(link)
	for _, old := range known {
		if err == nil && old.Gone && old.Name == link.Name && old.Index != link.Index {
			err = l.folder.Release(l.maps, old.Index)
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
