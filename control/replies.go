package control

import (
	"errors"
	"fmt"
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
// or where the limiter's program has been removed or overtaken. It reports whether there were any.
func (l Plumbing) MendReplies() (needed bool, err error) {
	programs, err := l.folder.Pinned()
	if err != nil {
		return false, err
	}
	defer programs.Close()
	if gaps, err := l.egressGaps(programs); len(gaps.Missing)+len(gaps.Overtaken) == 0 {
		return false, err
	}
	return true, l.locked(l.matchEgress)
}

func (l *Limiter) egressGaps(programs *loader.Programs) (loader.EgressGaps, error) {
	filtered, errFiltered := l.indexes()
	routed, errRouted := probe.DefaultRoutes()
	if err := errors.Join(errFiltered, errRouted); err != nil {
		return loader.EgressGaps{}, err
	}
	return l.folder.EgressGaps(programs, slices.Concat(filtered, routed))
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
	gaps, errGaps := l.egressGaps(programs)
	interfaces, err := l.folder.Interfaces()
	if err := errors.Join(errGaps, err); err != nil || len(interfaces) == 0 {
		return err
	}
	const overtaken = "another tc program runs before the limiter's on the egress of %s, and replies are limited like other traffic if it ends the chain"
	attach := probe.Run("xdplimit attach %s", probe.Word(interfaces[0].Name))
	switch {
	case gaps.Missing != nil:
		return &probe.Fault{
			Problem: "replies to what leaves by " + probe.Names(gaps.Missing) + " are limited like other traffic, for want of the limiter's egress program",
			Remedy:  attach,
		}
	case gaps.Overtaken != nil:
		return &probe.Fault{Problem: fmt.Sprintf(overtaken, probe.Names(gaps.Overtaken)), Remedy: attach}
	case gaps.Barred != nil:
		return &probe.Fault{Problem: fmt.Sprintf(overtaken, probe.Names(gaps.Barred)), Remedy: "move that filter from priority 1 to a later one, and " + attach}
	}
	return nil
}
