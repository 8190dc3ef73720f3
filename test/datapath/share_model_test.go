package datapath

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// adminPriority comes above the three of rules.
const adminPriority = 3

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

// band is the part of a shared bucket's burst that is one priority's, in 32,768ths.
type band struct{ bottom, height int }

const wholeBurst = 1 << 15

// bandOf returns a packet's band in a bucket that some rules use.
func (m *model) bandOf(p *ranked, rule *policy.Rule, users []*policy.Rule) band {
	heights := map[int]int{}
	for _, r := range users {
		heights[r.Priority.Level()] = wholeBurst / 5
		if (len(r.Protocols) == 0 || slices.Contains(r.Protocols, policy.TCP)) && (len(r.Ports) == 0 || within(r.Ports, 22)) {
			heights[adminPriority] = wholeBurst / 16
		}
	}
	own, top, isLowest := rule.Priority.Level(), wholeBurst, true
	if p.rank == maps.Admin {
		own = adminPriority
	}
	for priority, height := range heights {
		if isLowest = isLowest && priority >= own; priority > own {
			top -= height
		}
	}
	if isLowest {
		return band{0, top}
	}
	return band{top - heights[own], heights[own]}
}

func isShared(l *policy.Limit) bool {
	return l.Algorithm == policy.TokenBucket && l.Per != policy.PerSource
}

func (a *account) isOverloaded(now time.Time) bool { return now.Sub(a.refusedAt) < time.Second }

func (a *account) noteRefusal(now time.Time) {
	if now.Sub(a.refusedAt) > time.Millisecond {
		a.refusedAt = now
	}
}

// allowance is how much of a token bucket's burst a packet may use.
func (a *account) allowance(p *ranked, b band, now time.Time) float64 {
	burst, large := float64(a.EffectiveBurst()), a.cost(facts{length: 1514})
	if !isShared(a.Limit) {
		return burst
	}
	least := min(burst, 2*large)
	if !a.isOverloaded(now) && p.score < plainlyGrown {
		least = max(least, burst/2)
	}
	const usualKnee = doubling * 3 / 2
	knee := min(max(usualKnee*1000/max(int(burst/large), 1), usualKnee), plainlyGrown)
	return max(burst*float64(b.bottom+b.height*knee/(knee+p.score))/wholeBurst, least)
}
