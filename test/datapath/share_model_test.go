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

// calmSlack is what an ordinary burst may use beyond its share.
const calmSlack = 2 * wholeBurst / 5

// The program keeps the slack in the lowest 16 bits of the time of the last refusal.
func (a *account) slack() int { return int(a.refusedAt.UnixNano() & 0xffff) }

func (a *account) isOverloaded(now time.Time) bool { return now.Sub(a.refusedAt) < time.Second }

func (a *account) noteRefusal(p *ranked, b band, now time.Time) {
	since, part := now.Sub(a.refusedAt), float64(a.EffectiveBurst())/wholeBurst
	if since <= time.Millisecond {
		return
	}
	slack := int(a.debt(now)/part) - a.share(p, b)
	if a.isOverloaded(now) {
		slack = a.slack() - 1 - int(since.Seconds()*a.Rate.PerSecond()/8/part)
	}
	a.refusedAt = time.Unix(0, now.UnixNano()&^0xffff|int64(min(max(slack, 0), calmSlack)))
}

func (a *account) largePacket() float64 { return a.cost(facts{length: 1514}) }

func (a *account) share(p *ranked, b band) int {
	const usualKnee = doubling * 11 / 8
	knee := min(max(usualKnee*1000/max(int(float64(a.EffectiveBurst())/a.largePacket()), 1), usualKnee), plainlyGrown)
	return b.bottom + b.height*knee/(knee+p.score)
}

// allowance is how much of a token bucket's burst a packet may use.
func (a *account) allowance(p *ranked, b band, now time.Time) float64 {
	burst := float64(a.EffectiveBurst())
	if !isShared(a.Limit) {
		return burst
	}
	share := a.share(p, b)
	switch {
	case b.bottom != 0:
	case a.isOverloaded(now):
		share = min(share+a.slack(), b.height)
	case !p.grown:
		share = min(share+calmSlack, b.height)
	}
	return max(burst*float64(share)/wholeBurst, min(burst, 2*a.largePacket()))
}
