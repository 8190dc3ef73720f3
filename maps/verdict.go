package maps

import (
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// Reason names the decision that settled a packet.
type Reason string

// The reasons, in the order of decisions.
const (
	NotIP     Reason = "not-ip"
	Allow     Reason = "allow"
	Malformed Reason = "malformed"
	Control   Reason = "control"
	Deny      Reason = "deny"
	Reply     Reason = "reply"
	Banned    Reason = "ban"
	Action    Reason = "action"
	Shed      Reason = "shed"
	Source    Reason = "source"
	Subnet    Reason = "subnet"
	Rule      Reason = "rule"
	Capacity  Reason = "capacity"
	Within    Reason = "within"
)

// Reasons lists them in that order.
var Reasons = []Reason{
	NotIP, Allow, Malformed, Control, Deny, Reply, Banned,
	Action, Shed, Source, Subnet, Rule, Capacity, Within,
}

var reasons = [...]Reason{
	bpf.ReasonNotIP: NotIP, bpf.ReasonAllow: Allow, bpf.ReasonMalformed: Malformed, bpf.ReasonControl: Control,
	bpf.ReasonDeny: Deny, bpf.ReasonReply: Reply, bpf.ReasonBan: Banned, bpf.ReasonRuleBan: Banned,
	bpf.ReasonAction: Action, bpf.ReasonShed: Shed, bpf.ReasonSource: Source, bpf.ReasonSubnet: Subnet,
	bpf.ReasonRule: Rule, bpf.ReasonCapacity: Capacity, bpf.ReasonWithin: Within,
}

// Drops reports whether the reason is one for dropping.
func (r Reason) Drops() bool {
	return r != NotIP && r != Allow && r != Control && r != Reply && r != Within
}

// Verdict is what the program decided about a packet.
type Verdict struct {
	Drop     bool
	Observed bool // it passed, but Reason would have dropped it
	Reason   Reason
	Rule     string          // empty if it met none
	Limit    *policy.LimitID // the one that refused it, if any
	Rank     string          // "stranger", "returning", "known", "established" or "admin"; empty if no bucket is shared
	Delay    time.Duration   // in a leaky bucket's queue
}

var rankNames = [...]string{
	bpf.RankStranger: "stranger", bpf.RankReturning: "returning", bpf.RankKnown: "known", bpf.RankEstablished: "established",
}

func (g *Generation) verdict(raw bpf.Verdict, manifest *Manifest) Verdict {
	v := Verdict{Observed: raw.Fate == bpf.FateObserve, Reason: reasons[raw.Reason], Rule: manifest.RuleOf(raw.Row)}
	if raw.Limit != 0 && int(raw.Limit) <= len(g.Limits) {
		v.Limit = &g.Limits[raw.Limit-1].ID
	}
	if raw.Queued != 0 {
		v.Delay = time.Duration(raw.Delay)
	}
	switch {
	case g.Tables[ranksKey].Slot == bpf.NoTable || raw.Row == bpf.RowBeforeRules:
	case raw.Tier >= bpf.TierAdmin:
		v.Rank = "admin"
	default:
		v.Rank = rankNames[raw.Tier%bpf.Ranks]
	}
	return v
}
