package metrics

import (
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

var (
	rankedPackets = define("ranked_packets_total", "Packets that met a shared bucket, by their rank and whether it admitted them.",
		"rank", "outcome")
	cookiesBack = define("cookies_back_total", "SYN cookies that their sources answered.")
	signatures  = define("signatures", "Signatures of floods that hold.")
)

// outcome is the labels of a traffic series.
type outcome struct {
	rule   string
	drop   bool
	reason control.Reason
}

func (o outcome) labels() []string {
	verdict := "pass"
	if o.drop {
		verdict = "drop"
	}
	return []string{o.rule, verdict, string(o.reason)}
}

func (s scrape) traffic(status *control.Status) {
	counts, observed := map[outcome]control.Count{}, map[string]uint64{"": 0}
	// Prometheus takes a series' first value as its start, so one that appeared
	// only with its first packet would hide the beginning of a flood.
	for _, o := range possibleOutcomes(status.Policy) {
		counts[o], observed[o.rule] = control.Count{}, 0
	}
	for _, cell := range status.Cells {
		o := outcome{cell.Rule, cell.Reason.Drops() && !cell.Observed, cell.Reason}
		counts[o] = control.Count{Packets: counts[o].Packets + cell.Packets, Bytes: counts[o].Bytes + cell.Bytes}
		if cell.Observed {
			observed[cell.Rule] += cell.Packets
		}
	}
	for o, count := range counts {
		s.put(packets, float64(count.Packets), o.labels()...)
		s.put(bytes, float64(count.Bytes), o.labels()...)
	}
	for rule, count := range observed {
		s.put(observedPackets, float64(count), rule)
	}
	for _, rank := range maps.Ranks {
		s.put(rankedPackets, float64(status.Ranks[rank].Admitted), rank, "admitted")
		s.put(rankedPackets, float64(status.Ranks[rank].Refused), rank, "refused")
	}
	s.put(cookiesBack, float64(status.CookiesBack))
	s.put(signatures, float64(len(status.Signatures)))
}

// possibleOutcomes returns what can happen to a packet under a policy.
func possibleOutcomes(p *policy.Policy) []outcome {
	var outcomes []outcome
	add := func(rule string, mode policy.Mode, reasons []control.Reason) {
		for _, reason := range reasons {
			observed := mode == policy.Observe
			if reason == maps.Shed || reason == maps.Capacity || reason == maps.Fragment { // the host's, whatever the rule's mode
				observed = p.Mode == policy.Observe
			}
			outcomes = append(outcomes, outcome{rule, reason.Drops() && !observed, reason})
		}
	}
	beforeRules := []control.Reason{maps.NotIP, maps.Allow, maps.Malformed, maps.Control, maps.Deny, maps.Reply, maps.Banned, maps.Tunnel}
	add("", p.Mode, slices.Concat(beforeRules, reasonsOf(p, &policy.Rule{})))
	for _, rule := range p.Rules {
		add(rule.Name, p.ModeOf(&rule), reasonsOf(p, &rule))
	}
	return outcomes
}

func reasonsOf(p *policy.Policy, rule *policy.Rule) []control.Reason {
	if rule.Drop {
		return []control.Reason{maps.Action}
	}
	reasons := []control.Reason{maps.Within, maps.Fragment}
	if rule.Priority != policy.High {
		reasons = append(reasons, maps.Shed)
	}
	if rule.Connections > 0 {
		reasons = append(reasons, maps.Connections)
	}
	if rule.Ban != nil {
		reasons = append(reasons, maps.Banned)
	}
	if p.AutoCapacity {
		reasons = append(reasons, maps.Capacity)
	}
	shares := p.AutoCapacity
	for _, limit := range slices.Concat(rule.Limits, p.Capacity) {
		reasons, shares = append(reasons, control.Reason(limit.Per)), shares || limit.Per.Scope().Shared
	}
	if shares && (rule.MatchedProtocols() == nil || slices.Contains(rule.MatchedProtocols(), policy.TCP)) {
		reasons = append(reasons, maps.Cookie)
	}
	if rule.Truncate {
		reasons = append(reasons, maps.Truncated)
	}
	return reasons
}
