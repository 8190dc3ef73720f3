package traffic

import (
	"time"

	"github.com/xdplimit/xdplimit/internal/observe/clients"
	"github.com/xdplimit/xdplimit/internal/observe/signature"
	"github.com/xdplimit/xdplimit/policy"
)

// leastFlood is the fewest packets a second that are called one.
const leastFlood = 500

// Flood is what tells a flood from the rest of the traffic.
type Flood struct {
	Signatures signature.List `json:"signatures"` // none under "signatures: off"
	Drops      []Drop         `json:"drop_commands"`
	Withheld   []Withheld     `json:"withheld"`
}

// Drop is a command that would drop a flood, or a part of one, and no real client's packet that has been seen.
type Drop struct {
	By      Basis  `json:"by"`
	Command string `json:"command"`
}

// Withheld is a signature that gets no command.
type Withheld struct {
	Signature string            `json:"signature"` // in words
	Because   clients.Objection `json:"because"`
}

// Basis says what a Drop goes by.
type Basis string

// The bases.
const (
	BySignature  Basis = "signature"
	BySourcePort Basis = "source ports"
)

// FloodOf offers a command for each signature that spares real clients.
func FloodOf(signatures signature.List, model *clients.Model) Flood {
	f := Flood{Signatures: signatures, Drops: []Drop{}, Withheld: []Withheld{}}
	for i := range signatures {
		if command, objection := model.Offer(&signatures[i]); objection == "" {
			f.Drops = append(f.Drops, Drop{BySignature, command})
		} else {
			f.Withheld = append(f.Withheld, Withheld{signatures[i].Describe(), objection})
		}
	}
	return f
}

// Flood is FloodOf, with what the tally shows too.
func (t *Tally) Flood(p *policy.Policy, over time.Duration, signatures signature.List, model *clients.Model) Flood {
	f := FloodOf(signatures, model)
	if p.SignaturesOff {
		f.Signatures = nil
	}
	if len(signatures) == 0 && float64(t.packets) < leastFlood*over.Seconds() {
		return f // a tight limit drops ordinary traffic too
	}
	if c := t.reflectors(); c != nil {
		if command, objection := model.Offer(c, t.floodedPorts(c.Protocols[0])...); objection == "" {
			f.Drops = append(f.Drops, Drop{BySourcePort, command})
		}
	}
	return f
}

// isFlooded reports whether a key has at least one packet in twenty, and most of them are dropped.
func (t *Tally) isFlooded(l load) bool {
	const fewestPackets = 100
	return l.packets >= max(t.packets/20, fewestPackets) && l.dropped > l.packets/2
}

func (t *Tally) floodedPorts(protocol int) (ports []policy.PortRange) {
	for _, e := range t.ports.entries {
		if p := e.key; int(p.protocol) == protocol && p.number != 0 && t.isFlooded(e.load) {
			ports = append(ports, policy.Only(p.number))
		}
	}
	return ports
}

// reflectors matches the source ports that a flood comes from, or is nil.
func (t *Tally) reflectors() (c *policy.Conditions) {
	for _, e := range ranked(t.sourcePorts) {
		p := e.key
		// A service's own port is where some protocols' real clients send from.
		if !t.isFlooded(e.load) || t.isFlooded(t.ports.of(p)) {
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
