package control

import (
	"errors"
	"slices"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
)

// watchForAttach hooks the egress program in before any new interface is filtered.
// A failure on a new interface refuses the attach. On any other it is a warning.
func (l *Limiter) watchForAttach(c *change, programs *loader.Programs, s *attaching) error {
	err := l.folder.WatchOutgoing(l.maps, programs, slices.Concat(s.held, s.joining), len(s.joining) > 0)
	if err == nil {
		return nil
	}
	if refusal := l.folder.RequireWatched(programs, s.joining, err); refusal != nil && !c.Force {
		return refusal
	}
	c.warn("arrange to recognise every reply", err)
	return nil
}

// MendReplies hooks the egress of interfaces that have gained a default route,
// or lost the limiter's filter. It reports whether there were any.
func (l *Limiter) MendReplies() (needed bool, err error) {
	programs, err := l.folder.Pinned()
	if err != nil {
		return false, err
	}
	defer programs.Close()
	if unwatched, err := l.unwatched(programs); len(unwatched) == 0 {
		return false, err
	}
	return true, l.locked(l.matchEgress)
}

func (l *Limiter) unwatched(programs *loader.Programs) ([]int, error) {
	filtered, errFiltered := l.indexes()
	routed, errRouted := probe.DefaultRoutes()
	if err := errors.Join(errFiltered, errRouted); err != nil {
		return nil, err
	}
	return l.folder.Unwatched(programs, slices.Concat(filtered, routed))
}

// matchEgress puts the pinned program where the filtered interfaces need it, and nowhere else.
func (l *Limiter) matchEgress() error {
	filtered, err := l.indexes()
	if err != nil {
		return err
	}
	programs, err := l.folder.Pinned()
	if err != nil {
		return err
	}
	defer programs.Close()
	return l.folder.WatchOutgoing(l.maps, programs, filtered, false)
}

// examineReplies says what keeps the limiter from seeing the packets that the host sends.
func (l *Limiter) examineReplies() error {
	programs, err := l.folder.Pinned()
	if err != nil {
		return err
	}
	defer programs.Close()
	unwatched, err := l.unwatched(programs)
	if len(unwatched) == 0 {
		return err
	}
	interfaces, err := l.folder.Interfaces()
	if len(interfaces) == 0 {
		return err
	}
	return &probe.Fault{
		Problem: "replies to what leaves by " + probe.Names(unwatched) + " are limited like other traffic, for want of the limiter's egress program",
		Remedy:  probe.Run("xdplimit attach %s", probe.Word(interfaces[0].Name)),
	}
}
