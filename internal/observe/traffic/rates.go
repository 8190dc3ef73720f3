package traffic

import (
	"maps"
	"math/bits"
	"slices"
)

// sourcesKept is how many sources SourceRates follows, over all rules.
const sourcesKept = 1 << 16

// SourceRates finds how fast the sources of each rule send, in fixed memory. A
// source's rate is what it offered, passed or not, in its busiest second of Unix time.
//
// When there are too many sources, a rule follows only those whose hash starts
// with so many zeros. That is a fair sample, which serves for the median and the
// 99th percentile but would miss the peak; so each second's heaviest are counted too.
type SourceRates struct {
	rules    map[string]*ruleRates
	followed int
	second   int64
	current  heaviest[ruleSource]
	// newcomers is the packets of this second that passed from a source that had been silent.
	newcomers, mostNewcomers uint64
}

type ruleSource struct {
	rule   *ruleRates
	source network
}

type ruleRates struct {
	sources    map[network]sourceRate
	zeros      int
	peak       amount
	peakSource network
	weight     uint64 // the greatest of any sample
}

type sourceRate struct {
	second        int64
	current, best amount
}

type amount struct{ packets, bytes uint64 }

func (a amount) atLeast(b amount) amount {
	return amount{max(a.packets, b.packets), max(a.bytes, b.bytes)}
}

// NewSourceRates returns one that has seen nothing.
func NewSourceRates() *SourceRates {
	return &SourceRates{rules: map[string]*ruleRates{}}
}

// Add counts a packet, if it has a source and a rule. One that is older than the
// latest counts in the latest's second.
func (s *SourceRates) Add(p *Packet) {
	if p.Rule == "" || !p.Source.IsValid() {
		return
	}
	if second := p.Time.Unix(); second > s.second {
		s.notePeaks()
		s.current.reset()
		s.second, s.newcomers = second, 0
	}
	rule := s.rules[p.Rule]
	if rule == nil {
		rule = &ruleRates{sources: map[network]sourceRate{}}
		s.rules[p.Rule] = rule
	}
	rule.weight = max(rule.weight, p.Weight)
	source, more := sourceOf(p.Source), p.load()
	s.current.add(ruleSource{rule, source}, more)
	if rule.follows(source) {
		s.follow(rule, source, more)
	}
}

func (r *ruleRates) follows(source network) bool {
	return bits.LeadingZeros64(source.hash()) >= r.zeros
}

func (s *SourceRates) follow(rule *ruleRates, source network, more load) {
	rate, known := rule.sources[source]
	if (!known || rate.second < s.second-1) && more.dropped == 0 {
		s.newcomers += more.packets << rule.zeros
		s.mostNewcomers = max(s.mostNewcomers, s.newcomers)
	}
	if rate.second != s.second {
		rate.second, rate.current = s.second, amount{}
	}
	rate.current = amount{rate.current.packets + more.packets, rate.current.bytes + more.bytes}
	rate.best = rate.best.atLeast(rate.current)
	rule.sources[source] = rate
	rule.notePeak(source, rate.best)
	if !known {
		s.followed++
	}
	for s.followed > sourcesKept {
		s.halveLargest()
	}
}

// Newcomers returns the most packets that passed in one second from sources that had been silent.
func (s *SourceRates) Newcomers() uint64 { return s.mostNewcomers }

// halveLargest leaves quiet rules exact while another is flooded.
func (s *SourceRates) halveLargest() {
	name := slices.MaxFunc(slices.Sorted(maps.Keys(s.rules)), func(a, b string) int {
		return len(s.rules[a].sources) - len(s.rules[b].sources)
	})
	rule := s.rules[name]
	rule.zeros++
	kept := map[network]sourceRate{} // a map never gives memory back
	for source, rate := range rule.sources {
		if rule.follows(source) {
			kept[source] = rate
		}
	}
	s.followed -= len(rule.sources) - len(kept)
	rule.sources = kept
}

func (s *SourceRates) notePeaks() {
	for _, e := range s.current.entries {
		e.key.rule.notePeak(e.key.source, amount{e.packets, e.bytes})
	}
}

func (r *ruleRates) notePeak(source network, a amount) {
	if a.packets > r.peak.packets || a.packets == r.peak.packets && source.compare(r.peakSource) < 0 {
		r.peakSource = source
	}
	r.peak = r.peak.atLeast(a)
}

// PerSource says how fast the sources of a rule send, each in its busiest second.
type PerSource struct {
	Sources    uint64 `json:"sources"`
	Packets    Spread `json:"packets_per_second"`
	Bytes      Spread `json:"bytes_per_second"`
	PeakSource string `json:"peak_source"` // by packets
	// SourcesOneIn is above 1 when all but the peak comes from a fair sample of the sources.
	SourcesOneIn uint64 `json:"sources_one_in"`
	// PacketsOneIn is above 1 when as few as one packet in so many was seen. A
	// source slower than that is missed or overstated, so Sources errs low and
	// the median and the 99th percentile err high.
	PacketsOneIn uint64 `json:"packets_one_in"`
}

// Spread sums up a set of figures.
type Spread struct {
	Median uint64 `json:"median"`
	P99    uint64 `json:"p99"`
	Peak   uint64 `json:"peak"`
}

// Of returns the figures of a rule, or nil if it has seen no source.
func (s *SourceRates) Of(name string) *PerSource {
	rule := s.rules[name]
	if rule == nil {
		return nil
	}
	if rule.zeros > 0 {
		s.notePeaks()
	}
	packets, bytes := Histogram{}, Histogram{}
	for _, rate := range rule.sources {
		packets[rate.best.packets]++
		bytes[rate.best.bytes]++
	}
	figures := &PerSource{
		Sources: uint64(len(rule.sources)) << rule.zeros, Packets: packets.Spread(), Bytes: bytes.Spread(),
		PeakSource: rule.peakSource.String(), SourcesOneIn: 1 << rule.zeros, PacketsOneIn: rule.weight,
	}
	figures.Packets.Peak, figures.Bytes.Peak = rule.peak.packets, rule.peak.bytes
	return figures
}
