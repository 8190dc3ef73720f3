package datapath

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// share is how much of a shared bucket's burst the last and the first packet of a rank may use.
type share struct {
	least, most float64
	reserved    float64 // how much with the reserve, for a rank that has one
}

// reserveParts says that the reserve has a sixteenth of the rate, and of half the burst.
const reserveParts = 16

// shareRounding covers the program's keeping shares in whole 32,768ths.
const shareRounding = 0.001

// place is where a packet stands in line. Admin ports come above the three priorities.
type place struct{ priority, rank int }

const adminPriority = 3

var ranksUpwards = []maps.Rank{maps.Suspect, maps.Stranger, maps.Returning, maps.Known, maps.Established}

func (m *model) usersOfCapacity() (users []*policy.Rule) {
	for i := range m.Rules {
		r := &m.Rules[i]
		if !r.Drop || m.ModeOf(r) == policy.Observe {
			users = append(users, r)
		}
		if len(r.Protocols)+len(r.Ports)+len(r.SourcePorts)+len(r.From)+len(r.To) == 0 && r.SYN == nil {
			return users
		}
	}
	return append(users, noRule)
}

// places returns those that the packets of some rules can have.
func (m *model) places(users []*policy.Rule) map[place]bool {
	places := map[place]bool{}
	for _, r := range users {
		tcp := len(r.Protocols) == 0 || slices.Contains(r.Protocols, policy.TCP)
		admin := tcp && (len(r.Ports) == 0 || within(r.Ports, 22))
		for rank, name := range ranksUpwards {
			if name == maps.Established && (!tcp || r.SYN != nil) {
				continue
			}
			places[place{r.Priority.Level(), rank}] = true
			if admin && name != maps.Suspect && name != maps.Known { // they share the places beside them
				places[place{adminPriority, rank}] = true
			}
		}
	}
	return places
}

// shareOf follows docs/ranks.md. A packet without a rank has no excuse for being refused below the brim.
func (m *model) shareOf(priority policy.Priority, rank maps.Rank, users []*policy.Rule) share {
	if rank == "" {
		return share{least: 1, most: 1}
	}
	places := m.places(users)
	step := 0.5 / float64(max(len(places)-2, 2))
	top := func(own place) float64 {
		share := 1.0
		for p := range places {
			if p.priority > own.priority || p.priority == own.priority && p.rank > own.rank {
				share -= step
			}
		}
		return share
	}
	if rank == maps.Admin {
		return share{least: top(place{adminPriority, slices.Index(ranksUpwards, maps.Stranger)}) - step*3/4, most: 1}
	}
	most := top(place{priority.Level(), slices.Index(ranksUpwards, rank)})
	s := share{least: most - step*3/4, most: most}
	if rank == maps.Returning {
		s.reserved = most + step
	}
	return s
}

// mayUseReserve reports whether a packet that is beyond its share may pass all the same.
func (a *account) mayUseReserve(f facts, now time.Time, s share) bool {
	burst, cost := float64(a.EffectiveBurst()), a.cost(f)
	owed := a.reserve - a.refilled(now)
	return a.debt(now)+cost <= burst*(s.reserved+shareRounding)+rounding &&
		(owed <= rounding || owed+reserveParts*cost <= burst/2+rounding)
}
