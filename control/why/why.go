// Package why asks the running program what it would do with a packet, and
// finds the entry, ban or limit that decides. It charges and counts nothing.
package why

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// A source that is a little over its limit finds room at some moments and not
// at others, so one look would give either answer.
const (
	looks    = 20
	lookStep = 5 * time.Millisecond
)

// Answer is what would happen to a packet now.
type Answer struct {
	Packet   Packet         `json:"packet"`
	Verdict  string         `json:"verdict"`  // pass or drop
	Observed bool           `json:"observed"` // it passes, but Reason would drop it
	Reason   control.Reason `json:"reason"`
	Rule     string         `json:"rule,omitempty"`
	Rank     string         `json:"rank,omitempty"`
	Delay    time.Duration  `json:"delay_ns,omitempty"`
	// Refused is the share of looks, over a tenth of a second, that ended in a
	// drop or an observed one. The verdict is that of the first such look.
	Refused float64 `json:"refused"`

	// What decides, by reason.
	Entry string       `json:"entry,omitempty"`
	File  string       `json:"file,omitempty"`
	Ban   *control.Ban `json:"ban,omitempty"`
	Limit *Limit       `json:"limit,omitempty"`

	// Elsewhere is the other rules that refuse the source, if the question named no port.
	Elsewhere []*Answer `json:"elsewhere,omitempty"`

	Status *control.Status `json:"-"`
}

// Limit is the limit that has no room.
type Limit struct {
	policy.LimitID
	Text  string        `json:"text"`
	Limit *policy.Limit `json:"-"`
}

// Ask answers a question.
func Ask(limiter *control.Limiter, q Question) (*Answer, error) {
	if err := q.Check(); err != nil {
		return nil, err
	}
	status, err := limiter.Status()
	if err != nil {
		return nil, err
	}
	if !q.Destination.IsValid() {
		q.Destination = ownAddress(q.Source, status.Interfaces)
	}
	answers := []*Answer{{Packet: q.packet(status.Policy), Status: status}}
	for _, rule := range status.Policy.Rules {
		if aimed, ok := q.aimedAt(&rule); ok && q.Port == nil {
			answers = append(answers, &Answer{Packet: aimed.packet(status.Policy), Status: status})
		}
	}
	if err := judge(limiter, answers); err != nil {
		return nil, err
	}
	answer := answers[0]
	answer.Elsewhere = otherRefusals(answer, answers[1:])
	return answer, findCauses(limiter, append([]*Answer{answer}, answer.Elsewhere...))
}

func judge(limiter *control.Limiter, answers []*Answer) error {
	refusals := make([]int, len(answers))
	for range looks {
		for i, a := range answers {
			verdict, err := limiter.Explain(a.Packet.frame())
			if err != nil {
				return err
			}
			if refusals[i] == 0 {
				a.take(verdict)
			}
			if verdict.Reason.Drops() {
				refusals[i]++
			}
			a.Refused = float64(refusals[i]) / looks
		}
		time.Sleep(lookStep)
	}
	return nil
}

func (a *Answer) take(v control.Verdict) {
	a.Verdict, a.Observed, a.Reason, a.Rule, a.Rank, a.Delay = "pass", v.Observed, v.Reason, v.Rule, v.Rank, v.Delay
	if v.Drop {
		a.Verdict = "drop"
	}
	if v.Limit != nil {
		a.Limit = findLimit(a.Status.Policy, *v.Limit)
	}
}

// findLimit returns nil if the policy has changed meanwhile.
func findLimit(p *policy.Policy, id policy.LimitID) *Limit {
	limits := p.Capacity
	if rule := p.Rule(id.Rule); rule != nil {
		limits = rule.Limits
	}
	i := slices.Index(policy.LimitIDs(id.Rule, limits), id)
	if i < 0 {
		return nil
	}
	return &Limit{id, limits[i].String(), &limits[i]}
}

// otherRefusals keeps one refusal for each rule but the answer's own.
func otherRefusals(answer *Answer, others []*Answer) (refusals []*Answer) {
	seen := map[string]bool{"": true, answer.Rule: true}
	for _, other := range others {
		if other.Reason.Drops() && !seen[other.Rule] {
			seen[other.Rule] = true
			refusals = append(refusals, other)
		}
	}
	return refusals
}

func findCauses(limiter *control.Limiter, answers []*Answer) error {
	first := answers[0]
	lists := map[control.Reason]policy.List{maps.Allow: first.Status.Policy.Allow, maps.Deny: first.Status.Policy.Deny}
	entry, err := lists[first.Reason].Find(first.Packet.Source)
	if entry != nil {
		first.Entry, first.File = policy.FormatRange(entry.Range), entry.File
	}
	if err != nil || !slices.ContainsFunc(answers, func(a *Answer) bool { return a.Reason == maps.Banned }) {
		return err
	}
	return limiter.EachBan(func(ban control.Ban) {
		for _, a := range answers {
			if a.Reason == maps.Banned && ban.Rule == a.Rule && ban.Source.Contains(a.Packet.Source) {
				a.Ban = new(ban)
			}
		}
	})
}
