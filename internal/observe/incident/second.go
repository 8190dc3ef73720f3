package incident

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Second is what the agent saw between two looks at the limiter.
type Second struct {
	End           time.Time
	Length        time.Duration
	Before, After *control.Status
	Samples       []control.Sample // which Add rearranges
	Clients       impact.Counts
	Holds         []Hold
	Bans          []control.Ban                                     // some of those that rules have lately made
	Receiver      func(peer, local netip.AddrPort) sockets.Receiver // of a UDP flow
}

// summary is a second in little memory.
type summary struct {
	end     time.Time
	seconds float64
	Verdicts
	bytes   uint64
	reasons map[control.Reason]uint64
	rules   []Rule
	bans    uint64

	unasked    float64 // packets a second that are neither replies nor transfers
	overloaded []policy.LimitID
	clients    impact.Counts
	setting    impact.Setting
	flood      bool
	size       float64 // of the flood, in packets a second
	victims    []Victim
	sources    []Source
	domains    []Asked
	dnsTypes   []Asked
	frames     []control.Sample
	signatures []Signature
	holds      []Hold
	banned     []control.Ban
}

func summarise(s *Second) *summary {
	before, after := s.Before, s.After
	sum := &summary{
		end: s.End, seconds: s.Length.Seconds(), Verdicts: between(&before.Tally, &after.Tally),
		bytes:   after.Passed.Bytes + after.Dropped.Bytes - before.Passed.Bytes - before.Dropped.Bytes,
		reasons: map[control.Reason]uint64{}, bans: since(before.AutomaticBans, after.AutomaticBans),
		clients: s.Clients, setting: impact.SettingOf(after, true),
		overloaded: after.Overloaded, holds: s.Holds, banned: s.Bans,
	}
	var judged uint64
	for reason, count := range after.Reasons {
		packets := since(before.Reasons[reason].Packets, count.Packets)
		if reason.Drops() && packets > 0 {
			sum.reasons[reason] = packets
		}
		if isJudged(reason) {
			judged += packets
		}
	}
	for i, rule := range after.Rules { // a rule that has just moved or appeared counts from the next second
		if i < len(before.Rules) && before.Rules[i].Name == rule.Name {
			if v := between(&before.Rules[i].Tally, &rule.Tally); v != (Verdicts{}) {
				sum.rules = append(sum.rules, Rule{rule.Name, v})
			}
		}
	}
	for _, conditions := range after.Signatures {
		if keys, err := conditions.FormatJSON(); err == nil { // it fails only for a list, which no signature has
			sum.signatures = append(sum.signatures, Signature{conditions.Describe(), keys})
		}
	}
	sum.addSamples(s, judged)
	return sum
}

func since(before, after uint64) uint64 { return after - min(before, after) }

func between(before, after *control.Tally) Verdicts {
	return Verdicts{
		since(before.Passed.Packets, after.Passed.Packets), since(before.Dropped.Packets, after.Dropped.Packets),
		since(before.Observed.Packets, after.Observed.Packets),
	}
}

// isJudged is false for what always passes, such as replies and the allow list.
func isJudged(reason control.Reason) bool { return reason.Drops() || reason == maps.Within }

// addSamples shares out the packets that were counted, as the samples were.
func (sum *summary) addSamples(s *Second, judged uint64) {
	samples := slices.DeleteFunc(s.Samples, func(p control.Sample) bool { return !isJudged(p.Reason) })
	all := weightOf(samples)
	if samples = withoutTransfers(samples, s.Receiver); len(samples) == 0 {
		return
	}
	scale := float64(judged) / float64(all)
	sum.unasked = float64(weightOf(samples)) * scale / sum.seconds
	sum.victims, sum.sources = victimsOf(samples, scale), sourcesOf(samples, scale)
	sum.domains, sum.dnsTypes = askedIn(samples, scale)
	for i := 0; i < len(samples); i += (len(samples) + framesASecond - 1) / framesASecond {
		sum.frames = append(sum.frames, samples[i])
	}
}

func weightOf(samples []control.Sample) (weight int) {
	for i := range samples {
		weight += samples[i].Weight
	}
	return weight
}

// victimsOf names a port or an address only if it got a fair part of the samples.
func victimsOf(samples []control.Sample, scale float64) (victims []Victim) {
	const mostNamed = 20
	least := weightOf(samples) / mostNamed
	services, addresses, targets := map[sockets.Service]int{}, map[netip.Addr]int{}, map[Target]int{}
	for _, p := range samples {
		services[sockets.Service{Protocol: p.Protocol, Port: p.Port}] += p.Weight
		addresses[p.Destination] += p.Weight
	}
	for _, p := range samples {
		target := Target{p.Destination, sockets.Service{Protocol: p.Protocol, Port: p.Port}}
		if services[target.Service] < least {
			target.Port = 0
		}
		if addresses[target.Address] < least {
			target.Address = netip.Addr{}
		}
		targets[target] += p.Weight
	}
	for target, weight := range targets {
		victims = append(victims, Victim{target, uint64(float64(weight) * scale)})
	}
	return mergeVictims(nil, victims)
}

// sourcesOf leaves out sources with so few samples that chance alone could have put them there.
func sourcesOf(samples []control.Sample, scale float64) (sources []Source) {
	const fewestSamples = 3
	counts, weights := map[netip.Prefix]int{}, map[netip.Prefix]int{}
	for _, p := range samples {
		if p.Source.IsValid() {
			source := maps.SourceOf(p.Source)
			counts[source]++
			weights[source] += p.Weight
		}
	}
	for source, count := range counts {
		if count >= fewestSamples {
			sources = append(sources, Source{source, uint64(float64(weights[source]) * scale)})
		}
	}
	return mergeSources(nil, sources)
}

// mostListed bounds each of an incident's lists.
const mostListed = 50

func mergeVictims(list, more []Victim) []Victim {
	list = merge(list, more, func(v Victim) Target { return v.Target }, func(v *Victim, more Victim) { v.Packets += more.Packets })
	return heaviest(list, func(v Victim) uint64 { return v.Packets })
}

func mergeSources(list, more []Source) []Source {
	list = merge(list, more, func(s Source) netip.Prefix { return s.Source }, func(s *Source, more Source) { s.Packets += more.Packets })
	return heaviest(list, func(s Source) uint64 { return s.Packets })
}

// merge returns a new list, in which the items with one key are combined.
func merge[T any, K comparable](list, more []T, key func(T) K, combine func(*T, T)) []T {
	merged, places := []T{}, map[K]int{}
	for _, item := range slices.Concat(list, more) {
		if at, known := places[key(item)]; known {
			combine(&merged[at], item)
		} else {
			places[key(item)], merged = len(merged), append(merged, item)
		}
	}
	return merged
}

func heaviest[T any](list []T, weight func(T) uint64) []T {
	slices.SortStableFunc(list, func(a, b T) int { return cmp.Compare(weight(b), weight(a)) })
	return first(list)
}

func first[T any](list []T) []T { return list[:min(len(list), mostListed)] }
