package why

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Reasons that only the past has.
const (
	Unrecorded control.Reason = "unrecorded"
	Detached   control.Reason = "detached"
)

// Past is what the records say happened to a packet. Its fields mean what those of an Answer do.
type Past struct {
	Packet   Packet         `json:"packet"`
	At       time.Time      `json:"at"`
	Verdict  string         `json:"verdict"`
	Observed bool           `json:"observed"`
	Reason   control.Reason `json:"reason"`
	Certain  bool           `json:"certain"` // or else it is only likely
	Rule     string         `json:"rule,omitempty"`
	Entry    string         `json:"entry,omitempty"`
	File     string         `json:"file,omitempty"`
	Ban      *history.Ban   `json:"ban,omitempty"`
	Limits   []Limit        `json:"limits,omitempty"` // those that the packet met

	// Elsewhere names the other rules that dropped or had banned the source, if the question named no port.
	Elsewhere []string `json:"refused_by_rules,omitempty"`
	Flood     *Flood   `json:"flood,omitempty"`
	Gaps      []string `json:"gaps,omitempty"` // in the records

	Policy *policy.Policy `json:"-"`
}

// Flood is the incident that was going on.
type Flood struct {
	Incident string         `json:"incident"`
	Clients  *impact.Report `json:"clients,omitempty"` // around the time; older incidents have none
	// Passed is the share of all traffic that passed then, and LookAlikes that of new clients that looked like the flood.
	Passed     float64 `json:"passed"`
	LookAlikes float64 `json:"look_alikes_passed"`
	Heavy      bool    `json:"heavy_source"` // the source sent at least 1% of the flood
}

// AskPast answers a question from the records alone.
func AskPast(records history.Store, incidents incident.Store, q Question, at time.Time) (*Past, error) {
	state, err := records.At(at, q.Source)
	if err != nil {
		return nil, err
	}
	p := &Past{At: at, Verdict: "pass", Reason: maps.Within, Policy: policy.New()}
	if state.Damage != nil {
		p.Gaps = append(p.Gaps, state.Damage.Error())
	}
	if state.Setting != nil {
		p.Policy = state.Setting.Policy
	}
	if !q.Destination.IsValid() {
		q.Destination = ownAddress(q.Source, nil)
	}
	q.listening, _ = sockets.Listening() // they only help to guess the protocol
	p.Packet = q.packet(p.Policy, p.Policy.AdminPorts, &policy.Conditions{})
	if err := q.checkPacket(p.Packet); err != nil {
		return nil, err
	}
	switch {
	case state.Time.IsZero():
		p.Reason = Unrecorded
	case state.Setting == nil:
		p.Reason, p.Certain = Detached, true
	default:
		ruleBans, err := records.RuleBansAt(at, q.Source)
		if err == nil {
			err = p.judge(state, ruleBans, &q)
		}
		if err != nil {
			return nil, err
		}
	}
	if !p.Certain && !p.Observed && p.Verdict == "pass" {
		err = p.weigh(incidents)
	}
	p.Certain = p.Certain && len(p.Gaps) == 0
	return p, err
}

// judge follows the program's order of decisions, as far as those do not depend on rates.
func (p *Past) judge(state *history.State, ruleBans []history.Ban, q *Question) error {
	enforced := p.Policy.Mode != policy.Observe
	if listed, err := p.find(p.Policy.Allow); listed || err != nil {
		p.Reason, p.Certain = maps.Allow, true
		return err
	}
	if listed, err := p.find(p.Policy.Deny); err != nil || listed && p.refuse(maps.Deny, enforced) {
		return err
	}
	if len(state.Bans) > 0 {
		if p.Ban = &state.Bans[0]; p.refuse(maps.Banned, enforced) {
			return nil
		}
	}
	var matched *policy.Rule
	for i := range p.Policy.Rules {
		rule := &p.Policy.Rules[i]
		banned := slices.IndexFunc(ruleBans, func(b history.Ban) bool { return b.Made.Rule == rule.Name && rule.Ban != nil })
		switch {
		case rule.HasEnded(p.At):
		case matched == nil && p.matches(&rule.Conditions):
			if matched, p.Rule = rule, rule.Name; banned >= 0 {
				p.Ban = &ruleBans[banned]
				p.refuse(maps.Banned, p.Policy.ModeOf(rule) != policy.Observe)
			}
		case len(q.Given.Ports) == 0 && p.Policy.ModeOf(rule) != policy.Observe &&
			(banned >= 0 || rule.Drop && p.matches(&policy.Conditions{From: rule.From})):
			p.Elsewhere = append(p.Elsewhere, rule.Name)
		}
	}
	p.judgeRule(matched, state.Setting.Shed)
	return nil
}

func (p *Past) judgeRule(rule *policy.Rule, shed policy.Priority) {
	priority := policy.Normal
	if rule != nil {
		priority = rule.Priority
	}
	isAdmin := p.Packet.Protocol == policy.TCP && policy.HasPort(p.Policy.AdminPorts, p.Packet.Port)
	switch {
	case p.Verdict == "drop":
	case rule != nil && rule.Drop:
		p.refuse(maps.Action, p.Policy.ModeOf(rule) != policy.Observe)
	case priority.ShedBy(shed) && !isAdmin:
		p.refuse(maps.Shed, p.Policy.Mode != policy.Observe)
	case !p.Observed:
		p.Limits = limitsWhere(p.Policy, p.Rule, func(policy.LimitID) bool { return true })
		p.Certain = len(p.Limits) == 0 && !p.Policy.AutoCapacity
	}
}

func (p *Past) refuse(reason control.Reason, enforced bool) (dropped bool) {
	if p.Reason, p.Certain, p.Observed = reason, true, !enforced; enforced {
		p.Verdict = "drop"
	}
	return enforced
}

func (p *Past) find(list policy.List) (bool, error) {
	entry, err := list.Find(p.Packet.Source)
	if entry != nil {
		p.Entry, p.File = policy.FormatRange(entry.Range), entry.File
	}
	if errors.Is(err, fs.ErrPermission) {
		return false, err
	}
	p.noteGap(err)
	return entry != nil, nil
}

func (p *Past) matches(conditions *policy.Conditions) bool {
	matches, err := conditions.Matches(p.Packet.flow)
	p.noteGap(err)
	return matches
}

func (p *Past) noteGap(err error) {
	const gap = "the entries of a list of that time are no longer kept"
	if err != nil && !slices.Contains(p.Gaps, gap) {
		p.Gaps = append(p.Gaps, gap)
	}
}

// weigh says what is likely, if there was a flood.
func (p *Past) weigh(store incident.Store) error {
	const around = 2 * time.Second
	incidents, _, err := store.List()
	at := slices.IndexFunc(incidents, func(i *incident.Incident) bool {
		return !p.At.Before(i.Start) && !p.At.After(i.End.Add(i.Lag()))
	})
	if at < 0 {
		return err
	}
	i := incidents[at]
	all, counts := i.Timeline.Between(p.At.Add(-around), p.At.Add(around))
	p.Flood = &Flood{Incident: i.ID, Passed: 1 - impact.Part{Packets: float64(all.Passed + all.Dropped), Refused: float64(all.Dropped)}.Loss()}
	p.Flood.Heavy, p.Flood.LookAlikes = isHeavy(i, p.Packet.Source), p.Flood.Passed
	worst := 0.0
	if i.Clients != nil {
		p.Flood.Clients = new(counts.Report(impact.Setting{Observing: all.Dropped == 0 && all.Observed > 0}))
		if counts.Overload > 0 {
			worst = max(counts.Regular.Loss(), counts.New.Loss(), counts.Unknown.Loss())
			p.Flood.LookAlikes = 1 - max(counts.Flood.Loss(), counts.Unknown.Loss())
		}
	}
	if p.Flood.Heavy {
		worst = 1 - p.Flood.Passed
	}
	if worst > 0.5 && all.Dropped > 0 && (p.Reason == Unrecorded || len(p.Limits) > 0 || p.Policy.AutoCapacity) {
		p.Verdict, p.Reason = "drop", likeliestReason(i)
	}
	return nil
}

func isHeavy(i *incident.Incident, source netip.Addr) bool {
	return slices.ContainsFunc(i.Sources, func(s incident.Source) bool { return s.Source.Contains(source) && s.Packets >= i.Offered()/100 })
}

// likeliestReason is the kind of limit that refused most.
func likeliestReason(i *incident.Incident) control.Reason {
	reason := maps.Capacity
	for _, other := range maps.Reasons {
		if other.Per() != "" && i.Reasons[other] > i.Reasons[reason] {
			reason = other
		}
	}
	return reason
}
