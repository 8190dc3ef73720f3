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
	NotIP       Reason = "not-ip"
	Allow       Reason = "allow"
	Malformed   Reason = "malformed"
	Control     Reason = "control"
	Deny        Reason = "deny"
	Banned      Reason = "ban"
	Tunnel      Reason = "tunnel"
	Reply       Reason = "reply"
	Action      Reason = "action"
	Shed        Reason = "shed"
	Fragment    Reason = "fragment"
	Connections Reason = "connections"
	Source      Reason = "source"
	Subnet      Reason = "subnet"
	Destination Reason = "destination"
	Domain      Reason = "domain"
	Rule        Reason = "rule"
	Capacity    Reason = "capacity"
	Cookie      Reason = "cookie"
	Truncated   Reason = "truncated"
	Within      Reason = "within"
)

// Reasons lists them in that order.
var Reasons = []Reason{
	NotIP, Allow, Malformed, Control, Deny, Banned, Tunnel, Reply,
	Action, Shed, Fragment, Connections, Source, Subnet, Destination, Domain, Rule, Capacity, Cookie, Truncated, Within,
}

var reasons = [bpf.FirstRuleReason + bpf.RowReasons]Reason{
	bpf.ReasonNotIP: NotIP, bpf.ReasonAllow: Allow, bpf.ReasonMalformed: Malformed, bpf.ReasonControl: Control,
	bpf.ReasonDeny: Deny, bpf.ReasonReply: Reply, bpf.ReasonBan: Banned, bpf.ReasonRuleBan: Banned,
	bpf.ReasonAction: Action, bpf.ReasonShed: Shed, bpf.ReasonFragment: Fragment, bpf.ReasonSource: Source,
	bpf.ReasonSubnet: Subnet, bpf.ReasonDestination: Destination, bpf.ReasonRule: Rule, bpf.ReasonCapacity: Capacity,
	bpf.ReasonCookie: Cookie, bpf.ReasonWithin: Within, bpf.ReasonTunnel: Tunnel, bpf.ReasonConnections: Connections,
	bpf.ReasonDomain: Domain, bpf.ReasonTruncated: Truncated,
}

// Drops reports whether the reason is one for dropping.
func (r Reason) Drops() bool {
	return r != NotIP && r != Allow && r != Control && r != Tunnel && r != Reply && r != Within
}

// IsAnswer reports whether a shared bucket refused the packet, and the program then answered it.
func (r Reason) IsAnswer() bool { return r == Cookie || r == Truncated }

// Per returns the scope of the limit that refused a packet for this reason, or ""
// if no limit did. A scope and its reason have the same name.
func (r Reason) Per() policy.Per { return policy.Per(r).Scope().Per }

// Rank says who goes first in a shared bucket, within a priority.
type Rank = string

// The ranks. A packet within the budget for admin ports has the rank Admin, whatever its source.
const (
	Suspect     Rank = "suspect"
	Stranger    Rank = "stranger"
	Returning   Rank = "returning"
	Known       Rank = "known"
	Established Rank = "established"
	Admin       Rank = "admin"
)

// Ranks lists those of sources, from the first served to the last.
var Ranks = []Rank{Established, Known, Returning, Stranger, Suspect}

var rankNames = [bpf.NoRank + 1]Rank{
	bpf.RankSuspect: Suspect, bpf.RankStranger: Stranger, bpf.RankReturning: Returning,
	bpf.RankKnown: Known, bpf.RankEstablished: Established, bpf.RankAdmin: Admin,
}

// Verdict is what the program decided about a packet.
type Verdict struct {
	Drop     bool
	Observed bool // it passed, but Reason would have dropped it
	Reason   Reason
	Rule     string          // empty if it met none
	Limit    *policy.LimitID // the one that refused it, if any
	Rank     Rank            // empty if no shared bucket had a say
	Delay    time.Duration   // in a leaky bucket's queue
	Answer   []byte          // the frame that was sent back, with a SYN cookie or a truncated answer
}

func verdictOf(trial *bpf.Trial, g *Generation, manifest *Manifest) Verdict {
	raw := trial.Verdict
	v := Verdict{
		Observed: raw.Fate == bpf.FateObserve, Reason: reasons[raw.Reason], Rule: manifest.ruleOf(raw.Row), Rank: rankNames[trial.Rank],
	}
	if raw.Limit != 0 && int(raw.Limit) <= len(g.Limits) {
		v.Limit = &g.Limits[raw.Limit-1].ID
	}
	if raw.Fate != bpf.FateDrop {
		v.Delay = time.Duration(trial.Time)
	}
	return v
}
