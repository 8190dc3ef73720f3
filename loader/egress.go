package loader

import (
	"errors"
	"fmt"
	"slices"

	"github.com/xdplimit/xdplimit/loader/outgoing"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// WatchOutgoing puts the egress program wherever answers to the filtered
// interfaces' packets may leave. If it was missing anywhere, or interfaces are
// joining, the limiter then learns of the connections that are open already.
func (f Folder) WatchOutgoing(m *maps.Maps, p *Programs, filtered []int, joining bool) error {
	wanted, errRoutes := outgoing.Interfaces(filtered)
	before, errPlaces := outgoing.Places(f.Pins, wanted)
	err := errors.Join(errRoutes, errPlaces, outgoing.Install(f.Pins, p.NoteOutgoing, wanted))
	if !joining && !slices.ContainsFunc(wanted, func(index int) bool { return before[index].Program == 0 }) {
		return err
	}
	open, errOpen := outgoing.OpenConnections(filtered)
	return errors.Join(err, errOpen, m.Adopt(open), addOwnMACs(m, filtered))
}

func addOwnMACs(m *maps.Maps, filtered []int) error {
	devices, err := probe.Links()
	for _, device := range devices {
		if slices.Contains(filtered, device.Attrs().Index) {
			err = errors.Join(err, m.AddOwnMAC(device.Attrs().HardwareAddr))
		}
	}
	return err
}

// RequireWatched turns WatchOutgoing's error into a refusal if it concerns one of
// these interfaces, since the host's own downloads would be limited there.
func (f Folder) RequireWatched(p *Programs, indexes []int, cause error) error {
	if unwatched, _ := f.Unwatched(p, indexes); len(unwatched) > 0 {
		return fmt.Errorf("%w; with --force, replies are limited like other traffic", cause)
	}
	return nil
}

// Unwatched returns those of the interfaces that do not run this egress program.
func (f Folder) Unwatched(p *Programs, indexes []int) ([]int, error) {
	info, err := p.NoteOutgoing.Info()
	if err != nil {
		return nil, err
	}
	id, _ := info.ID()
	places, err := outgoing.Places(f.Pins, indexes)
	if err != nil {
		return nil, err
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(indexes)))
	return slices.DeleteFunc(distinct, func(index int) bool { return places[index].Program == id }), nil
}
