// Package why asks the running program what it would do with a packet, and
// finds the entry, ban or limit that decides. It charges and counts nothing.
package why

import (
	"cmp"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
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
	// Refused is the share of looks that ended in a drop or an observed one, and
	// the verdict is that of the first such look. If real packets of the source were
	// refused meanwhile, it is their share, and Offered is how many came a second.
	Refused float64 `json:"refused"`
	Offered float64 `json:"offered_per_second,omitempty"`

	// What decides, by reason.
	Entry string       `json:"entry,omitempty"`
	File  string       `json:"file,omitempty"`
	Ban   *control.Ban `json:"ban,omitempty"`
	// Limits is all that have room or, for a drop, the one that has none. It is
	// several if only real packets were refused, since samples name just the reason.
	Limits []Limit `json:"limits,omitempty"`
	// Hold is the one that the packet meets. It is what refuses, if a drop has no Limits.
	Hold *control.Hold `json:"hold,omitempty"`

	// Elsewhere is the other rules and holds that refuse the source, if the question named no port.
	Elsewhere []*Answer `json:"elsewhere,omitempty"`

	Status *control.Status `json:"-"`

	refusals int
}

// Limit is a limit of the policy.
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
		q.Destination = cmp.Or(q.heldAddress(status.Holds), ownAddress(q.Source, status.Interfaces))
	}
	q.listening, _ = sockets.Listening() // they only help to guess the protocol
	answers := []*Answer{{Packet: q.packet(status.Policy, status.AdminPorts, &policy.Conditions{}), Status: status}}
	if err := q.checkPacket(answers[0].Packet); err != nil {
		return nil, err
	}
	for _, aim := range otherAims(status) {
		if len(q.Given.Ports) == 0 && aim.Matcher().Overlaps(q.Given.Matcher()) {
			answers = append(answers, &Answer{Packet: q.packet(status.Policy, status.AdminPorts, aim), Status: status})
		}
	}
	if err := judge(limiter, answers); err != nil {
		return nil, err
	}
	answer := answers[0]
	answer.Elsewhere = otherRefusals(answer, answers[1:])
	return answer, findCauses(limiter, append([]*Answer{answer}, answer.Elsewhere...))
}

// otherAims returns the kinds of traffic that may be refused to one source and not to another.
func otherAims(status *control.Status) (aims []*policy.Conditions) {
	for _, rule := range status.Policy.Rules {
		if !rule.Drop || len(rule.From) > 0 {
			aims = append(aims, &rule.Conditions)
		}
	}
	return append(aims, heldServices(status.Holds)...)
}

func judge(limiter *control.Limiter, answers []*Answer) error {
	watcher, err := limiter.Watch(control.Interest{})
	if err != nil {
		return err
	}
	defer watcher.Close()
	witness := newWitness(answers[0].Packet.Source)
	for range looks {
		for _, a := range answers {
			if err := a.look(limiter); err != nil {
				return err
			}
		}
		time.Sleep(lookStep)
		if err := watcher.Read(witness.see); err != nil {
			return err
		}
	}
	for _, a := range answers {
		witness.correct(a)
	}
	return nil
}

func (a *Answer) look(limiter *control.Limiter) error {
	verdict, err := limiter.Explain(a.Packet.frame)
	if a.refusals == 0 {
		a.take(verdict)
	}
	if verdict.Reason.Drops() {
		a.refusals++
	}
	a.Refused = float64(a.refusals) / looks
	return err
}

func (a *Answer) take(v control.Verdict) {
	a.Verdict, a.Observed, a.Reason, a.Rule, a.Rank, a.Delay = "pass", v.Observed, v.Reason, v.Rule, v.Rank, v.Delay
	if v.Drop {
		a.Verdict = "drop"
	}
	a.Limits = limitsWhere(a.Status.Policy, a.Rule, func(id policy.LimitID) bool {
		return v.Reason == maps.Within || v.Limit != nil && id == *v.Limit
	})
	if a.Hold = nil; meetsLimits(v.Reason) {
		a.Hold = holdOn(&a.Packet, a.Status.Holds)
	}
}

// limitsWhere picks among a rule's limits and the host's capacity.
func limitsWhere(p *policy.Policy, rule string, wanted func(policy.LimitID) bool) (picked []Limit) {
	pick := func(owner string, limits []policy.Limit) {
		for i, id := range policy.LimitIDs(owner, limits) {
			if wanted(id) {
				picked = append(picked, Limit{id, limits[i].String(), &limits[i]})
			}
		}
	}
	if r := p.Rule(rule); r != nil {
		pick(rule, r.Limits)
	}
	pick("", p.Capacity)
	return picked
}

// otherRefusals keeps one refusal for each rule and hold but the answer's own.
func otherRefusals(answer *Answer, others []*Answer) (refusals []*Answer) {
	type place struct {
		rule string
		hold control.Hold
	}
	placeOf := func(a *Answer) place { return place{a.Rule, *cmp.Or(a.Hold, &control.Hold{})} }
	seen := map[place]bool{{}: true, placeOf(answer): true}
	for _, other := range others {
		if other.Reason.Drops() && !seen[placeOf(other)] {
			seen[placeOf(other)] = true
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
			if a.Reason == maps.Banned && ban.Rule == a.Rule && ban.Source.Contains(a.Packet.Source) && outlasts(ban, a.Ban) {
				a.Ban = new(ban)
			}
		}
	})
}

// outlasts picks, of the bans that cover a source, the one that ends last.
func outlasts(ban control.Ban, other *control.Ban) bool {
	return other == nil || !other.Until.IsZero() && (ban.Until.IsZero() || ban.Until.After(other.Until))
}
