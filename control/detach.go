package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader"
)

// Detachment says what to detach.
type Detachment struct {
	Interfaces []string            // none is all
	Force      bool                // without the lock, and from a folder of anyone's
	Waiting    func(holder string) // if not nil, is told when another process keeps the lock for long
	StateDir   string              // has the saved bans to end, if no limiter says where those are
	Unrecorded func(error)         // if not nil, is told when the history could not be written
}

// Detach is DetachWith for the named interfaces, or all.
func Detach(bpffs string, names []string) ([]Interface, error) {
	return DetachWith(bpffs, Detachment{Interfaces: names})
}

// DetachWith takes the limiter off interfaces, and returns which those were.
// With the last it removes all state, however damaged.
func DetachWith(bpffs string, d Detachment) (detached []Interface, err error) {
	l := &Limiter{}
	if l.folder, err = loader.Locate(bpffs); err != nil {
		return nil, err
	}
	if exists, err := l.folder.Exists(); err != nil {
		return nil, explainDenial(err)
	} else if !exists && len(l.folder.Strays()) == 0 {
		d.endSaved()
		return nil, ErrNotAttached
	}
	if !d.Force {
		unlock, err := l.folder.Lock(d.Waiting)
		if err != nil {
			return nil, explainDenial(err)
		}
		defer unlock()
	}
	kept := l.keeping()
	detached, err = l.detach(d.Interfaces)
	d.record(l, kept, detached)
	return detached, explainDenial(err)
}

func (l *Limiter) detach(names []string) ([]Interface, error) {
	own, err := l.folder.Interfaces()
	if err != nil {
		return nil, err
	}
	strays := l.folder.Strays()
	exists, _ := l.folder.Exists()
	if !exists && len(strays) == 0 { // another detach held the lock first
		return nil, ErrNotAttached
	}
	all := slices.Clone(own)
	for _, stray := range strays {
		all = append(all, stray.Interface)
	}
	picked, err := pickInterfaces(all, names)
	if err != nil {
		return nil, err
	}
	for _, stray := range strays {
		if slices.Contains(picked, stray.Interface) {
			err = errors.Join(err, stray.Release())
		}
	}
	leaving := slices.DeleteFunc(slices.Clone(own), func(i Interface) bool { return !slices.Contains(picked, i) })
	if len(leaving) == len(own) {
		return picked, errors.Join(err, l.folder.Destroy())
	}
	return picked, errors.Join(err, l.release(leaving))
}

// pickInterfaces takes alternative names too, and the names of interfaces that are gone.
func pickInterfaces(all []Interface, names []string) (picked []Interface, err error) {
	if len(names) == 0 || len(all) == 0 {
		return all, nil
	}
	var attached, wanted []string
	for _, i := range all {
		attached = append(attached, i.Name)
	}
	for _, typed := range names {
		name := typed
		if device, err := netlink.LinkByName(typed); err == nil && !slices.Contains(attached, typed) {
			name = device.Attrs().Name
		}
		if !slices.Contains(attached, name) {
			return nil, fmt.Errorf("the limiter is not on %q, but on %s", typed, strings.Join(attached, ", "))
		}
		wanted = append(wanted, name)
	}
	return slices.DeleteFunc(slices.Clone(all), func(i Interface) bool { return !slices.Contains(wanted, i.Name) }), nil
}

func (l *Limiter) release(interfaces []Interface) (err error) {
	for _, i := range interfaces {
		err = errors.Join(err, l.folder.Release(i.Index))
	}
	if l.maps, _ = l.folder.Open(); l.maps == nil {
		return err // damaged state must not stop a detach
	}
	defer l.Close()
	live, damaged := l.maps.Live()
	if damaged != nil {
		return err
	}
	rest, restErr := l.indexes()
	return errors.Join(err, restErr, l.forgetTunnels(live, rest), l.matchDevices(rest), l.matchEgress())
}
