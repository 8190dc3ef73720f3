package policy

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"
)

// Defaults of a limit.
const (
	DefaultSources      = 100_000
	defaultDestinations = 20_000 // the sources of a limit per destination
	defaultLabels       = 2
	DefaultSlices       = 10
)

// Limit is one budget. Fields left zero follow their defaults; the methods
// named Effective give the values in force.
type Limit struct {
	Per        Per       `json:"per"`
	Algorithm  Algorithm `json:"algorithm"`
	Rate       Rate      `json:"rate"`
	Burst      uint64    `json:"burst,omitempty"`
	Slices     int       `json:"slices,omitempty"`
	Queue      *uint64   `json:"queue,omitempty"`
	Sources    int       `json:"sources,omitempty"`
	IPv4Prefix int       `json:"ipv4_prefix,omitempty"`
	IPv6Prefix int       `json:"ipv6_prefix,omitempty"`
	Labels     int       `json:"labels,omitempty"`
	Fleet      bool      `json:"fleet,omitempty"`
}

// Algorithm says how a limit spreads its rate over time.
type Algorithm string

// The algorithms.
const (
	TokenBucket   Algorithm = "token-bucket"
	FixedWindow   Algorithm = "fixed-window"
	SlidingWindow Algorithm = "sliding-window"
	LeakyBucket   Algorithm = "leaky-bucket"
)

// Unit is what a rate counts.
type Unit string

// The units. A rate written in bits is kept in bytes.
const (
	Packets Unit = "packets"
	Bytes   Unit = "bytes"
)

// Rate is Count units in each Period.
type Rate struct {
	Count  uint64        `json:"count"`
	Unit   Unit          `json:"unit"`
	Period time.Duration `json:"period"`
}

// PerSecond returns the rate in units a second.
func (r Rate) PerSecond() float64 {
	return float64(r.Count) / r.Period.Seconds()
}

// In returns how many whole units the rate yields in a time of at most a day.
func (r Rate) In(d time.Duration) uint64 {
	hi, lo := bits.Mul64(r.Count, uint64(d))
	units, _ := bits.Div64(hi, lo, uint64(r.Period))
	return units
}

// EffectiveBurst returns the depth of a token bucket.
func (l *Limit) EffectiveBurst() uint64 {
	return cmp.Or(l.Burst, min(l.Rate.Count, maxBurst))
}

// EffectiveSlices returns into how many slices a sliding window is cut.
func (l *Limit) EffectiveSlices() int { return cmp.Or(l.Slices, DefaultSlices) }

// EffectiveSources returns how many sources the limit's table is sized for.
func (l *Limit) EffectiveSources() int {
	if l.Per == PerDestination {
		return cmp.Or(l.Sources, defaultDestinations)
	}
	return cmp.Or(l.Sources, DefaultSources)
}

// EffectiveLabels returns how many of a query's last labels pick its bucket: none, unless the limit is per domain.
func (l *Limit) EffectiveLabels() int {
	if l.Per != PerDomain {
		return 0
	}
	return cmp.Or(l.Labels, defaultLabels)
}

// EffectiveQueue returns how many units may wait in a leaky bucket.
func (l *Limit) EffectiveQueue() uint64 {
	if l.Queue != nil {
		return *l.Queue
	}
	return l.Rate.In(time.Second)
}

// EffectivePrefixes returns how many leading bits of an address pick its
// bucket: none, for a limit with a single bucket.
func (l *Limit) EffectivePrefixes() (ipv4, ipv6 int) {
	scope := l.Per.Scope()
	return cmp.Or(l.IPv4Prefix, scope.IPv4Prefix), cmp.Or(l.IPv6Prefix, scope.IPv6Prefix)
}

// LimitID is what a limit is known by, wherever its rule moves.
type LimitID struct {
	Rule  string `json:"rule,omitempty"` // empty for capacity
	Per   Per    `json:"per"`
	Unit  Unit   `json:"unit"`
	Order int    `json:"order,omitempty"` // among limits equal in the above
}

// String returns a form that differs for every limit of a policy.
func (id LimitID) String() string {
	return fmt.Sprintf("%s/%s/%s/%d", id.Rule, id.Per, id.Unit, id.Order)
}

// LimitIDs returns the ID of each limit of a rule, or of capacity.
func LimitIDs(rule string, limits []Limit) []LimitID {
	ids := make([]LimitID, len(limits))
	seen := map[LimitID]int{}
	for i, l := range limits {
		first := LimitID{Rule: rule, Per: l.Per, Unit: l.Rate.Unit}
		ids[i] = first
		ids[i].Order = seen[first]
		seen[first]++
	}
	return ids
}
