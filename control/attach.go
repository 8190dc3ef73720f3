package control

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/upgrade"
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
	// StateDir is where the limiter keeps its history, unless it has a folder already. With none, it keeps none.
	StateDir string
	Options
}

// Attach starts the limiter, or adds interfaces to it, and brings its program
// up to this binary's. It is safe to repeat, and a failure leaves the policy and the
// interfaces as they were.
func Attach(bpffs string, a Attachment) (*Limiter, *Outcome, error) {
	devices, err := checkHost(bpffs, a.Interfaces)
	if err != nil {
		return nil, nil, err
	}
	return attachTo(bpffs, devices, a)
}

// Upgrade is Attach with no interface to add and no change of policy.
func Upgrade(bpffs string, o Options) (*Outcome, error) {
	l, outcome, err := attachTo(bpffs, nil, Attachment{Options: o})
	if err != nil {
		return nil, explainDenial(err)
	}
	return outcome, l.Close()
}

func attachTo(bpffs string, devices []netlink.Link, a Attachment) (_ *Limiter, _ *Outcome, err error) {
	l := &Limiter{}
	if l.folder, err = loader.Locate(bpffs); err != nil {
		return nil, nil, err
	}
	unlock, err := l.folder.Lock(nil)
	if err != nil {
		return nil, nil, err
	}
	defer unlock()

	var outcome *Outcome
	upgraded, err := l.openUpgraded(a.Options)
	if err == nil {
		outcome, err = l.attachRunning(devices, a)
	} else if errors.Is(err, ErrNotAttached) && a.Edit != nil {
		outcome, err = l.attachFirst(devices, a)
	}
	if err != nil {
		if l.maps != nil {
			_ = l.Close()
		}
		return nil, nil, err
	}
	outcome.Upgraded = outcome.Upgraded || upgraded
	return l, outcome, nil
}

// openUpgraded opens the limiter, after an upgrade if it is another version's.
func (l *Limiter) openUpgraded(o Options) (upgraded bool, err error) {
	if l.maps, err = l.folder.Open(); errors.Is(err, ErrOtherVersion) && o.DryRun {
		return false, fmt.Errorf("a dry run cannot check the change, since %w", err)
	} else if errors.Is(err, ErrOtherVersion) {
		host := func(p *policy.Policy) maps.Host { return findHost(&guard.Look{}, p, maps.Host{}, nil) }
		if err := upgrade.Run(l.folder, upgrade.Options{Host: host, Force: o.Force}); err != nil {
			return false, fmt.Errorf("upgrade the running limiter: %w", err)
		}
		l.maps, err = l.folder.Open()
		upgraded = true
	}
	if err == nil && !o.DryRun {
		err = os.RemoveAll(string(l.folder.Staging().Pins)) // what a kill at an upgrade's very end left
	}
	return upgraded, err
}

func (l *Limiter) attachRunning(devices []netlink.Link, a Attachment) (*Outcome, error) {
	live, err := l.live()
	if err != nil {
		return nil, err
	}
	return l.attach(live, devices, a)
}

// attachFirst leaves nothing behind if it fails, or is a dry run.
func (l *Limiter) attachFirst(devices []netlink.Link, a Attachment) (outcome *Outcome, err error) {
	if elsewhere := PinnedElsewhere(); elsewhere != nil {
		return nil, fmt.Errorf("a namespace has one limiter, and %w", elsewhere)
	}
	if l.maps, err = l.folder.Create(); err == nil {
		outcome, err = l.attach(nil, devices, a)
	}
	if err != nil || a.DryRun {
		_ = l.folder.Destroy() // the first error is the one to tell
	}
	return outcome, err
}

func (l *Limiter) attach(live *maps.Live, devices []netlink.Link, a Attachment) (*Outcome, error) {
	mode := cmp.Or(a.XDP, loader.Auto)
	s, err := l.sortDevices(devices, mode)
	if err != nil {
		return nil, err
	}
	c, err := l.prepare(live, slices.Concat(s.held, s.joining), func(s *maps.Setting) error {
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
		return nil, policy.Invalidf("--confirm-within can roll back a policy, but not the adding of %s to a running limiter: "+
			"attach it without, then change the policy", s.added[0].Attrs().Name)
	}
	outcome := c.outcome()
	for _, device := range slices.Concat(s.added, s.moved) {
		outcome.Linked = append(outcome.Linked, device.Attrs().Name)
	}
	if a.DryRun {
		return outcome, l.carryOut(c, nil)
	}
	if err := l.recallCalm(c, a.StateDir); err != nil {
		return nil, err
	}
	if outcome.Upgraded, err = l.link(c, &s, mode); err != nil {
		return nil, err
	}
	l.recordAttach(c, a.StateDir, outcome.Linked)
	all, err := l.folder.Interfaces()
	c.warn("list the interfaces", err)
	outcome.Warnings = c.warnings
	outcome.Interfaces = slices.DeleteFunc(all, func(i Interface) bool {
		return !slices.ContainsFunc(devices, func(d netlink.Link) bool { return d.Attrs().Index == i.Index })
	})
	return outcome, nil
}

// guardAttach refuses to cut a protected peer: by the change on the interfaces that
// are filtered already, and by all that is or will be in force on new ones.
func (l *Limiter) guardAttach(c *change, s *attaching) error {
	unfiltered := maps.Setting{}
	err := cmp.Or(l.guard(c, s.held, c.before(), c.after), l.guard(c, s.joining, unfiltered, c.after))
	if err != nil || c.live == nil || c.live.Pending == 0 {
		return err
	}
	return l.guard(c, s.joining, unfiltered, c.live.Manifest.Fallback.Setting)
}
