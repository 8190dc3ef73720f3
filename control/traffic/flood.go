package traffic

import (
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control/signature"
	"github.com/xdplimit/xdplimit/policy"
)

// leastFlood is the fewest packets a second that are called one.
const leastFlood = 500

// Flood is what tells a flood from the rest of the traffic.
type Flood struct {
	Signatures signature.List `json:"signatures"` // none under "signatures: off"
	Drops      []Drop         `json:"drop_commands"`
}

// Drop is a command that would drop a flood, or a part of one.
type Drop struct {
	By      Basis  `json:"by"`
	Command string `json:"command"`
}

// Basis says what a Drop goes by.
type Basis string

// The bases, from the least harmful to real clients to the most.
const (
	BySignature  Basis = "signature"
	BySourcePort Basis = "source ports"
	ByCommon     Basis = "common"
	ByVictim     Basis = "victim"
)

// Flood puts together the signatures, what an overload with none has in common, and what the tally shows.
func (t *Tally) Flood(p *policy.Policy, over time.Duration, signatures signature.List, common *policy.Conditions) Flood {
	f := Flood{Drops: []Drop{}}
	if !p.SignaturesOff {
		f.Signatures = signatures
	}
	if len(signatures) == 0 && common == nil && float64(t.packets) < leastFlood*over.Seconds() {
		return f // a tight limit drops ordinary traffic too
	}
	offer := func(by Basis, c *policy.Conditions) {
		if c != nil {
			f.Drops = append(f.Drops, Drop{by, c.DropCommand()})
		}
	}
	for i := range signatures {
		offer(BySignature, &signatures[i])
	}
	offer(BySourcePort, t.reflectors())
	if len(signatures) == 0 {
		offer(ByCommon, common)
	}
	offer(ByVictim, t.victim())
	return f
}

// isFlooded reports whether a key has at least one packet in so many, and most of them are dropped.
func (t *Tally) isFlooded(l load, oneIn uint64) bool {
	const fewestPackets = 100
	return l.packets >= max(t.packets/oneIn, fewestPackets) && l.dropped > l.packets/2
}

// reflectors matches the source ports that a flood comes from, or is nil.
func (t *Tally) reflectors() (c *policy.Conditions) {
	for _, p := range ranked(t.sourcePorts) {
		// A service's own port is where some protocols' real clients send from.
		if !t.isFlooded(t.sourcePorts[p], 20) || t.isFlooded(t.ports[p], 20) {
			continue
		}
		if c == nil {
			c = &policy.Conditions{Protocols: []int{int(p.protocol)}}
		}
		if c.Protocols[0] == int(p.protocol) {
			c.SourcePorts = policy.MergePorts(append(c.SourcePorts, policy.Only(p.number)))
		}
	}
	return c
}

// victim matches the address that a flood is aimed at, if the host has others to save by giving it up.
func (t *Tally) victim() *policy.Conditions {
	const ownAddresses = 4 // of both families, with broadcast and multicast
	if len(t.destinations) <= ownAddresses {
		return nil
	}
	victim := ranked(t.destinations)[0]
	if !t.isFlooded(t.destinations[victim], 2) {
		return nil
	}
	only := policy.NewAddresses([]netipx.IPRange{netipx.IPRangeFrom(victim.Addr, victim.Addr)})
	return &policy.Conditions{To: policy.List{{Addresses: only}}}
}
