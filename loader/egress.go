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
// interfaces' packets may leave. If it was missing or not first anywhere, or interfaces are
// joining, the limiter then learns of the connections that are open already.
func (f Folder) WatchOutgoing(m *maps.Maps, p *Programs, filtered []int, joining bool) error {
	wanted, errRoutes := outgoing.Interfaces(filtered)
	before, errPlaces := outgoing.Places(f.Pins, wanted)
	err := errors.Join(errRoutes, errPlaces, outgoing.Install(f.Pins, p.NoteOutgoing, wanted))
	if !joining && !slices.ContainsFunc(wanted, func(index int) bool { return !before[index].First }) {
		return err
	}
	open, errOpen := outgoing.OpenConnections(filtered)
	return errors.Join(err, errOpen, m.Adopt(open), addOwnMACs(m, filtered))
}

func addOwnMACs(m *maps.Maps, filtered []int) error {
	devices, err := probe.Links()
	for _, device := range devices {
		if slices.Contains(filtered, device.Attrs().Index) && !probe.IsTunnel(device) {
			err = errors.Join(err, m.AddOwnMAC(device.Attrs().HardwareAddr))
		}
	}
	return err
}

// RequireWatched turns WatchOutgoing's error into a refusal if it concerns one of
// these interfaces, since the host's own downloads would be limited there.
func (f Folder) RequireWatched(p *Programs, indexes []int, cause error) error {
	if gaps, _ := f.EgressGaps(p, indexes); len(gaps.Missing) > 0 {
		return fmt.Errorf("%w; with --force, replies are limited like other traffic", cause)
	}
	return nil
}

// EgressGaps lists the interfaces on which the egress program may not see every packet.
type EgressGaps struct {
	Missing   []int // it is not there
	Overtaken []int // another program runs first, and may end the chain
	Barred    []int // the same, and WatchOutgoing cannot mend it
}

// EgressGaps says how this egress program stands on the interfaces.
func (f Folder) EgressGaps(p *Programs, indexes []int) (gaps EgressGaps, err error) {
	info, err := p.NoteOutgoing.Info()
	if err != nil {
		return gaps, err
	}
	id, _ := info.ID()
	places, err := outgoing.Places(f.Pins, indexes)
	if err != nil {
		return gaps, err
	}
	for _, index := range slices.Compact(slices.Sorted(slices.Values(indexes))) {
		switch place := places[index]; {
		case place.Program != id:
			gaps.Missing = append(gaps.Missing, index)
		case place.Barred:
			gaps.Barred = append(gaps.Barred, index)
		case !place.First:
			gaps.Overtaken = append(gaps.Overtaken, index)
		}
	}
	return gaps, nil
}
