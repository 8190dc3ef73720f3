package datapath

import (
	"slices"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// share is how much of a shared bucket's burst the last and the first packet of a rank may use.
type share struct{ least, most float64 }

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
		return share{1, 1}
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
		return share{top(place{adminPriority, slices.Index(ranksUpwards, maps.Stranger)}) - step*3/4, 1}
	}
	most := top(place{priority.Level(), slices.Index(ranksUpwards, rank)})
	return share{most - step*3/4, most}
}
