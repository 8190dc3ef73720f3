package maps

import (
	"fmt"
	"time"

	"github.com/cilium/ebpf"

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
var Reasons = []Reason{NotIP, Allow, Malformed, Control, Deny, Reply, Banned, Action, Shed, Source, Subnet, Rule, Capacity, Within}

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

// Trial is a made-up packet for the program to judge. See trial.h.
type Trial struct {
	Frame  []byte
	Length int    // of the whole frame, of which Frame may be only the start
	At     uint64 // by the program's clock
	Dry    bool   // charge and count nothing
}

const (
	trialBytes     = 32
	ethernetHeader = 14
	// The parser looks further than the first of these only past IPv6 extension
	// headers, which the second holds at their largest. The first fits one page.
	usualFrame   = 3072
	largestFrame = 17 << 10
	xdpDrop      = 1
)

// Try runs a program that was loaded with these maps on one packet. It needs no lock.
func (m *Maps) Try(program *ebpf.Program, manifest *Manifest, t Trial) (Verdict, error) {
	kept := min(len(t.Frame), largestFrame)
	if kept > usualFrame && t.Frame[12] == 0x08 && t.Frame[13] == 0x00 {
		kept = usualFrame
	}
	data := view[byte](make([]uint64, (trialBytes+max(kept, ethernetHeader)+7)/8))[:trialBytes+max(kept, ethernetHeader)]
	trial := &view[bpf.Trial](data)[0]
	*trial = bpf.Trial{Now: t.At, Length: uint32(t.Length), Magic: bpf.TrialMagic}
	trial.Flags = uint16(flag(bpf.IsDry, t.Dry) | flag(bpf.IsReplayed, m.clock.Simulated()))
	copy(data[trialBytes:], t.Frame)

	context := []uint32{trialBytes, uint32(len(data)), 0, 0, 0, 0} // struct xdp_md: data, data_end, data_meta
	action, err := program.Run(&ebpf.RunOptions{Data: data, DataOut: data, Context: context})
	if err != nil {
		return Verdict{}, fmt.Errorf("run the program on a packet: %w", err)
	}
	g := manifest.Current
	if manifest.Fallback != nil && t.At >= manifest.Deadline {
		g = manifest.Fallback
	}
	verdict := g.verdict(trial.Verdict, manifest)
	verdict.Drop = action == xdpDrop
	return verdict, nil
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
