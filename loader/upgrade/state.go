package upgrade

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

// copyState carries over what the old program writes. Debts come last, as they change fastest.
func (old *layout1) copyState(m *maps.Maps) error {
	return errors.Join(old.copyFigures(m), old.copyOffenders(m), old.eachGeneration(m, carrier.copyMemories), old.eachGeneration(m, carrier.copyDebts))
}

// carrier copies the tables of one generation.
type carrier struct {
	*layout1
	maps   *maps.Maps
	from   *generation1
	to     *maps.Generation
	copied map[uint32]bool // new tables, by their first line: two generations may share one
}

// eachGeneration takes the one in force first.
func (old *layout1) eachGeneration(m *maps.Maps, copyTables func(carrier) error) error {
	live, err := m.Live()
	if err != nil {
		return err
	}
	copied := map[uint32]bool{}
	carriers := []carrier{{old, m, old.manifest.Current, live.Manifest.Current, copied}}
	if old.manifest.Fallback != nil {
		carriers = append(carriers, carrier{old, m, old.manifest.Fallback, live.Manifest.Fallback, copied})
	}
	for _, c := range carriers {
		err = errors.Join(err, copyTables(c))
	}
	return err
}

// withTables lends out the old and the new table of a key, if there are both, and if the new has the old's seed.
func (c carrier) withTables(key string, use func(to, from []uint64) error) error {
	from, hadOne := c.from.table(key)
	to, hasOne := c.to.Tables[key]
	if !hadOne || !hasOne || to.Seed != from.Seed || c.copied[to.First] {
		return nil
	}
	c.copied[to.First] = true
	return c.withMap(fmt.Sprint("table_", from.Slot), func(table *ebpf.Map) error {
		return maps.WithBytes(table, func(old []byte) error {
			return c.maps.EditTable(to, func(words []uint64) error { return use(words, bpf.View[uint64](old)) })
		})
	})
}

func (c carrier) copyDebts() (err error) {
	for i, l := range compiler.AllLimits(c.to.Policy) {
		if c.to.Limits[i].Precision != c.from.Limits[i].Precision {
			continue // the other generation fills the table that they now share
		}
		err = errors.Join(err, c.withTables(compiler.LimitKey(c.to.Limits[i].ID), func(to, from []uint64) error {
			if l.Algorithm == policy.TokenBucket && compiler.IsSingle(l) {
				from = from[:1] // after the debt came each CPU's tokens
			}
			for i := range min(len(to), len(from)) {
				to[i] = atomic.LoadUint64(&from[i])
			}
			return nil
		}))
	}
	return err
}

// A memory of layout 1 is a word: a 28-bit tag, a 4-bit standing, and when it was seen, in milliseconds.
const known1 = 8

func (c carrier) copyMemories() error {
	places, now := int(c.from.Tables[ranksKey].Hashed), maps.SystemClock{}.Now()
	return c.withTables(compiler.MemoriesKey, func(to, from []uint64) error {
		memories := compiler.MemoriesIn(to, c.to.Tables[compiler.MemoriesKey].Hashed)
		for i := range places * bpf.LineWords {
			word := atomic.LoadUint64(&from[i])
			if memory, ok := convertMemory(word, now); ok {
				memories.Add(i/bpf.LineWords, places, uint16(word>>48), memory)
			}
		}
		return nil
	})
}

// convertMemory gives a known source a generous usual rate, since layout 1 kept none. Calm will correct it.
func convertMemory(word, now uint64) (memory bpf.Memory, ok bool) {
	const usualPerSecond = 200
	memory = bpf.Memory{Check: uint16(word>>32) & bpf.MemoryCheckMask, SeenMs: uint32(word)}
	idle := int32(bpf.Milliseconds(now) - memory.SeenMs)
	switch standing := word >> 32 & 0xf; {
	case standing == known1 && idle <= bpf.CalmMemoryMs:
		memory.Flags, memory.Weight, memory.SpanMs = bpf.Known|bpf.SeenInCalm, usualPerSecond, 1000
	default:
		return memory, false
	}
	return memory, true
}

// offender1 has an IPv6 /64, or an IPv4 address below 32 set bits. Its state is as it is today.
type offender1 struct{ source, state uint64 }

// copyOffenders may run while the new program does. It adds the bans and strikes that are not there yet.
func (old *layout1) copyOffenders(m *maps.Maps) error {
	return old.eachGeneration(m, func(c carrier) (err error) {
		for i := range c.to.Policy.Rules {
			err = errors.Join(err, c.copyOffendersOf(&c.to.Policy.Rules[i]))
		}
		return err
	})
}

func (c carrier) copyOffendersOf(rule *policy.Rule) error {
	var offenders []bpf.Offender
	now := maps.SystemClock{}.Now()
	err := c.withTables(compiler.BansKey(rule.Name), func(_, from []uint64) error {
		for _, was := range bpf.View[offender1](from) {
			if was.state != 0 && (was.state&bannedFlag == 0 || was.state&^bannedFlag > now) {
				offenders = append(offenders, convertOffender(was, rule))
			}
		}
		return nil
	})
	return errors.Join(err, c.maps.AddOffenders(c.to, rule, offenders))
}

const bannedFlag = 1 << bpf.BannedBit

// convertOffender gives a ban the prefix of the limit that earned it, as bans
// now have. If that is longer than a /64, the old ban does not say which it was, and stays a /64.
func convertOffender(was offender1, rule *policy.Rule) bpf.Offender {
	i := slices.IndexFunc(rule.Limits, func(l policy.Limit) bool { return l.Per == policy.PerSource }) // a ban needs one
	address, isIPv6 := was.source, was.source>>32 != math.MaxUint32
	bits, bitsIPv6 := rule.Limits[i].EffectivePrefixes()
	if isIPv6 {
		bits = min(bitsIPv6, 64)
	} else {
		address <<= 32
	}
	return bpf.Offender{Address: bpf.Address{Hi: address & bpf.Mask(bits).Hi}, State: was.state, Bits: uint32(bits), IPv6: bpf.Flag[uint8](1, isIPv6)}
}

// cpu1 has the figures of struct cpu that only ever grow.
type cpu1 struct {
	_                                      [80]byte
	SharedBuckets, Bans, Ticketed, Stamped uint64
	_                                      [344]byte
}

func (old *layout1) copyFigures(m *maps.Maps) error {
	var was []cpu1
	if err := old.withMap("cpus", func(cpus *ebpf.Map) error { return cpus.Lookup(uint32(0), &was) }); err != nil {
		return err
	}
	cpus := make([]bpf.CPU, len(was))
	for i, cpu := range was {
		cpus[i] = bpf.CPU{SharedBuckets: cpu.SharedBuckets, Bans: cpu.Bans, Ticketed: cpu.Ticketed, Stamped: cpu.Stamped}
	}
	return m.Cpus.Put(uint32(0), cpus)
}

// row1 has fewer cells than today's, but each in the same place.
type row1 struct{ Decided, Observed [8]bpf.Count }

func (old *layout1) readCounts() (map[uint16]bpf.Row, error) {
	rows := map[uint16]bpf.Row{}
	return rows, old.withMap("counters", func(counters *ebpf.Map) error {
		for index := range uint16(bpf.FirstRuleRow + len(old.manifest.Rows)) {
			var perCPU []row1
			if err := counters.Lookup(uint32(index), &perCPU); err != nil {
				return err
			}
			var sum bpf.Row
			for _, row := range perCPU {
				addCounts(sum.Decided[:], row.Decided[:])
				addCounts(sum.Observed[:], row.Observed[:])
			}
			rows[index] = sum
		}
		return nil
	})
}

func addCounts(sums, counts []bpf.Count) {
	for i, count := range counts {
		sums[i].Packets += count.Packets
		sums[i].Bytes += count.Bytes
	}
}
