package fleet

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"encoding/json"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

//go:embed lua/hosts.lua
var hostsLua string

var hostsScript = newScript(hostsLua, "heard", "reports")

// report is what a host tells of itself. It is a stored format.
type report struct {
	Name     string   `json:"name"`
	Hash     string   `json:"hash"` // of the live policy
	Progress progress `json:"progress"`
	Shares   []Share  `json:"shares,omitempty"`
}

// progress says how far a host has got with the fleet's changes.
type progress struct {
	Policy      policyProgress `json:"policy"`
	Unconfirmed policyProgress `json:"trial"`
	Bans        banProgress    `json:"bans"`

	// Survived is the last unconfirmed policy under which the host got an answer
	// from Redis. A report alone would not show that the policy is harmless,
	// since the limiter filters only incoming packets.
	Survived stamp `json:"survived,omitempty"`
}

// policyProgress is the last policy that a host applied, or refused.
type policyProgress struct {
	Stamp   stamp  `json:"stamp,omitempty"`
	Hash    string `json:"hash,omitempty"`
	Force   bool   `json:"force,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	Retry   bool   `json:"retry,omitempty"` // its cause may pass
}

type banProgress struct {
	Position  stamp  `json:"position,omitempty"`
	RefusedAt stamp  `json:"refused_at,omitempty"` // the latest ban that was refused
	Refusal   string `json:"refusal,omitempty"`
}

// Share is a host's part in one bucket. Rates are in the limit's unit, a second.
type Share struct {
	Limit    policy.LimitID `json:"limit"`
	Source   netip.Prefix   `json:"source,omitzero"`
	Rate     float64        `json:"rate"` // of the whole fleet
	Demand   float64        `json:"demand"`
	Admitted float64        `json:"admitted"`
	Fraction float64        `json:"share"`
}

// Status is a fleet as Redis knows it.
type Status struct {
	Fleet   string   `json:"fleet"`
	Policy  string   `json:"policy,omitempty"` // its hash; empty if none was applied
	Pending *Pending `json:"pending,omitempty"`
	Bans    int      `json:"bans"`
	Hosts   []Host   `json:"hosts"`
}

// Pending is a policy that is rolled back unless it is confirmed.
type Pending struct {
	Policy      string  `json:"policy"`
	SecondsLeft float64 `json:"seconds_left"`
}

// Host is one host of a fleet. Its text comes from Redis, so escape it for a terminal.
type Host struct {
	ID      string  `json:"id"`
	Name    string  `json:"name"`
	Heard   float64 `json:"heard_seconds_ago"`
	Silent  bool    `json:"silent"` // its shares have lapsed
	Policy  string  `json:"policy"`
	Drifted bool    `json:"drifted"` // its policy is not the fleet's
	Refusal string  `json:"refusal,omitempty"`
	Shares  []Share `json:"shares"`

	heardAt  stamp
	progress progress
}

// Status reads the state of the fleet and of every host heard in the last hour.
func (f *Fleet) Status(ctx context.Context) (*Status, error) {
	settled, err := f.readPolicy(ctx, settledSlot)
	if err != nil {
		return nil, err
	}
	unconfirmed, err := f.readPolicy(ctx, unconfirmedSlot)
	if err != nil {
		return nil, err
	}
	s := &Status{Fleet: f.name, Policy: settled.hash()}
	if s.Bans, err = f.countBans(ctx); err != nil {
		return nil, err
	}
	if s.Hosts, err = f.hosts(ctx); err != nil {
		return nil, err
	}
	want := s.Policy
	if unconfirmed != nil {
		want = unconfirmed.hash()
		s.Pending = &Pending{Policy: want, SecondsLeft: time.Until(unconfirmed.ends).Round(time.Millisecond).Seconds()}
	}
	for i := range s.Hosts {
		h := &s.Hosts[i]
		h.Drifted = want != "" && h.Policy != want
		if h.Drifted && unconfirmed != nil {
			h.Refusal = h.progress.Unconfirmed.Refusal
		} else if h.Drifted {
			h.Refusal = h.progress.Policy.Refusal
		}
	}
	return s, nil
}

func (s *storedPolicy) hash() string {
	if s == nil {
		return ""
	}
	b, err := decodePolicy(s.body)
	if err != nil {
		return "unreadable"
	}
	return b.Policy.Hash()
}

func (f *Fleet) hosts(ctx context.Context) ([]Host, error) {
	fields, err := f.run(ctx, hostsScript, forgetAfter.Milliseconds())
	if err != nil {
		return nil, err
	}
	hosts := []Host{}
	for row := range slices.Chunk(fields[1:], 3) {
		var r report
		if json.Unmarshal([]byte(row[2]), &r) != nil {
			r = report{} // the host sends another within a second
		}
		heard := stampOf(fields[0]).since(stampOf(row[1])).Truncate(time.Millisecond)
		hosts = append(hosts, Host{
			ID: row[0], Name: cmp.Or(r.Name, row[0]), Heard: heard.Seconds(), Silent: heard > lease,
			Policy: r.Hash, Shares: append([]Share{}, r.Shares...), heardAt: stampOf(row[1]), progress: r.Progress,
		})
	}
	slices.SortFunc(hosts, func(a, b Host) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	tellApart(hosts)
	return hosts, nil
}

// tellApart adds their IDs to the names of hosts that share one.
func tellApart(hosts []Host) {
	named := map[string]int{}
	for _, h := range hosts {
		named[h.Name]++
	}
	for i, h := range hosts {
		if named[h.Name] > 1 {
			hosts[i].Name += "/" + h.ID
		}
	}
}

// Policy returns the policy that hosts should be running, or nil if there is
// none that this release can read. Its lists are named, but cannot be read.
func (f *Fleet) Policy(ctx context.Context) (*policy.Policy, error) {
	for _, slot := range []policySlot{unconfirmedSlot, settledSlot} {
		stored, err := f.readPolicy(ctx, slot)
		if err != nil {
			return nil, err
		}
		if stored == nil {
			continue
		}
		if b, err := decodePolicy(stored.body); err == nil {
			return b.Policy, nil
		}
	}
	return nil, nil
}
