package crowdsec

import (
	"maps"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control"
)

// decisions are the ban decisions that hold. Several may have one source.
type decisions map[decision]time.Time // when each ends

type decision struct {
	id     int64
	source netip.Prefix
}

// updated returns the decisions after some news, which replace them if they are all. It also counts those that it cannot read.
func (d decisions) updated(n *news, all bool, now time.Time) (next decisions, unreadable int) {
	if next = d; all {
		next = decisions{}
	}
	for _, r := range n.Deleted {
		sources, _ := control.ParseSources(r.Value) // what cannot be read was never taken
		for _, source := range sources {
			if r.isBan() {
				delete(next, decision{r.ID, source})
			}
		}
	}
	for _, r := range n.New {
		if !r.isBan() {
			continue
		}
		sources, badValue := control.ParseSources(r.Value)
		left, badDuration := time.ParseDuration(r.Duration)
		if badValue != nil || badDuration != nil {
			unreadable++
			continue
		}
		for _, source := range sources {
			key, end := decision{r.ID, source}, now.Add(left)
			// The stream gives the time left, so a slow answer would move an end that is known.
			if known, ok := d[key]; ok && end.Sub(known).Abs() < time.Minute {
				end = known
			}
			next[key] = end
		}
	}
	maps.DeleteFunc(next, func(_ decision, end time.Time) bool { return !end.After(now) })
	return next, unreadable
}

// ends returns when the last decision on each source ends.
func (d decisions) ends() map[netip.Prefix]time.Time {
	ends := make(map[netip.Prefix]time.Time, len(d))
	for key, end := range d {
		if end.After(ends[key.source]) {
			ends[key.source] = end
		}
	}
	return ends
}
