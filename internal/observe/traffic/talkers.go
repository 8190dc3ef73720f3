package traffic

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// MaxTalkers is how many of the heaviest of each kind can be asked for.
const MaxTalkers = 1000

// Talker is an address, a subnet, a port, a domain or a DNS type, and what it offered.
type Talker struct {
	Name string `json:"name"`
	Rate
	// Dropped is how many of its packets a second were dropped, or would have been.
	Dropped float64 `json:"dropped_per_second"`
	// Margin is how many packets a second sampling may be out by, 19 times in 20.
	Margin float64 `json:"margin"`
}

// Rate is traffic in a second.
type Rate struct {
	Packets float64 `json:"packets_per_second"`
	Bytes   float64 `json:"bytes_per_second"`
}

type talkerKey[K any] interface {
	comparable
	compare(K) int
	String() string
}

// ranked returns the entries, the heaviest first.
func ranked[K talkerKey[K]](h heaviest[K]) []entry[K] {
	entries := slices.Clone(h.entries)
	slices.SortFunc(entries, func(a, b entry[K]) int {
		return cmp.Or(cmp.Compare(b.packets, a.packets), a.key.compare(b.key))
	})
	return entries
}

func trimmed[K talkerKey[K]](h heaviest[K]) (kept heaviest[K]) {
	if cap(h.entries) <= MaxTalkers {
		return h
	}
	kept.merge(heaviest[K]{entries: ranked(h)[:min(len(h.entries), MaxTalkers)]})
	return kept
}

// talkers lists the heaviest keys of what was seen over a time. It leaves out
// those with so few samples that chance alone could have put them there.
func talkers[K talkerKey[K]](t *Tally, h heaviest[K], over time.Duration, most int) []Talker {
	list, oneIn, least := []Talker{}, t.oneIn(), leastListed(t, h, over)
	for _, l := range ranked(h) {
		// One more sample's worth, since a key seen only while every packet was has no variance of its own.
		margin := 2 * math.Sqrt(l.variance+oneIn*(oneIn-1))
		if margin <= float64(l.packets)/2 && float64(l.packets) >= least && len(list) < most {
			list = append(list, Talker{l.key.String(), rateOf(l.packets, l.bytes, over), perSecond(float64(l.dropped), over), perSecond(margin, over)})
		}
	}
	return list
}

// leastListed is the packets that a key needs to be listed. When most traffic is
// from forged keys, each seen about once, any real visitor would top the list and
// be taken for the culprit. Then only a key that is heavy in itself is listed.
func leastListed[K comparable](t *Tally, h heaviest[K], over time.Duration) float64 {
	const (
		fewSamples = 4
		// In packets a second. A key is heavy if it is fast, or brisk and a hundredth of all.
		brisk, fast = 100, 1000
	)
	total, seconds, thin := float64(t.packets), over.Seconds(), float64(t.packets)
	for _, l := range h.entries {
		if float64(l.packets) >= fewSamples*t.oneIn() {
			thin -= float64(l.packets)
		}
	}
	if thin < total/2 || thin < leastFlood*seconds {
		return 0
	}
	return min(max(total/100, brisk*seconds), fast*seconds)
}

func rateOf(packets, bytes uint64, over time.Duration) Rate {
	return Rate{perSecond(float64(packets), over), perSecond(float64(bytes), over)}
}

func perSecond(count float64, over time.Duration) float64 {
	return math.Round(count/over.Seconds()*100) / 100
}
