package maps

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

// Cell is what one rule did for one reason.
type Cell struct {
	Rule     string // empty for packets that met no rule
	Reason   Reason
	Observed bool // would have been dropped, but passed
	Packets  uint64
	Bytes    uint64
}

// Cells returns every count that is not zero. What was counted by rules that
// have since lost their rows comes under no rule, so the sums never go back.
func (m *Maps) Cells(manifest *Manifest) ([]Cell, error) {
	var cells []Cell
	var orphaned bpf.Row
	for _, row := range slices.Concat(manifest.Rows, []Row{{Index: bpf.RowUnmatched}, {Index: bpf.RowBeforeRules}}) {
		sum, err := m.readRow(row.Index)
		if err != nil {
			return nil, err
		}
		if row.Start != nil {
			addRow(&sum, row.Start, ^uint64(0))
			addRow(&orphaned, row.Start, 1)
		}
		if row.Index == bpf.RowUnmatched {
			addRow(&sum, &orphaned, 1)
		}
		cells = appendCells(cells, row, &sum)
	}
	return cells, nil
}

func appendCells(cells []Cell, row Row, sum *bpf.Row) []Cell {
	first := uint8(bpf.FirstRuleReason)
	if row.Index == bpf.RowBeforeRules {
		first = 0
	}
	for i := range uint8(bpf.RowReasons) {
		for observed, count := range []bpf.Count{sum.Decided[i], sum.Observed[i]} {
			if count.Packets != 0 {
				cells = append(cells, Cell{row.Rule, reasons[first+i], observed == 1, count.Packets, count.Bytes})
			}
		}
	}
	return cells
}

func (m *Maps) readRow(index uint16) (sum bpf.Row, err error) {
	if sum, err = m.carriedRow(index); err != nil {
		return sum, err
	}
	var perCPU []bpf.Row
	err = m.Counters.Lookup(uint32(index), &perCPU)
	for i := range perCPU {
		addRow(&sum, &perCPU[i], 1)
	}
	return sum, err
}

// addRow adds a row times a factor, which is 1 or -1.
func addRow(sum, row *bpf.Row, factor uint64) {
	for i := range bpf.RowReasons {
		sum.Decided[i].Packets += row.Decided[i].Packets * factor
		sum.Decided[i].Bytes += row.Decided[i].Bytes * factor
		sum.Observed[i].Packets += row.Observed[i].Packets * factor
		sum.Observed[i].Bytes += row.Observed[i].Bytes * factor
	}
}

// assignRows gives a row to each rule of a manifest that has none. Rows are
// never cleared, since packets may be counting in them.
func (m *Maps) assignRows(manifest *Manifest) error {
	var wanted []string
	for _, g := range manifest.generations() {
		for _, rule := range g.Policy.Rules {
			if !slices.Contains(wanted, rule.Name) {
				wanted = append(wanted, rule.Name)
			}
		}
	}
	known, allocated := manifest.rowsByRule(), len(manifest.Rows)
	spare := slices.DeleteFunc(slices.Clone(manifest.Rows), func(r Row) bool { return slices.Contains(wanted, r.Rule) })
	var used []Row
	for _, name := range wanted {
		row, ok := known[name]
		if !ok && bpf.FirstRuleRow+allocated < bpf.Rows {
			row = Row{Rule: name, Index: uint16(bpf.FirstRuleRow + allocated)}
			allocated++
		} else if !ok {
			start, err := m.readRow(spare[0].Index)
			if err != nil {
				return err
			}
			row, spare = Row{Rule: name, Index: spare[0].Index, Start: &start}, spare[1:]
		}
		used = append(used, row)
	}
	manifest.Rows = slices.Concat(spare, used)
	return nil
}

// Pressure is what the program has seen of the number of sources.
type Pressure struct {
	// SharedBuckets counts the packets whose source found no free bucket.
	SharedBuckets uint64 `json:"shared_buckets"`
	// Newcomers is how many packets a second were lately admitted from sources
	// that had no bucket. Under a spoofed flood that is nearly all of them.
	Newcomers uint64 `json:"newcomers_per_second"`
	// AutomaticBans counts the bans that rules have made.
	AutomaticBans uint64 `json:"automatic_bans"`
	// CookiesBack counts the SYN cookies that their sources answered.
	CookiesBack uint64 `json:"cookies_back"`
	// Ranks counts the packets that met a shared bucket, by rank. Those that
	// another limit refused before they were ranked are left out.
	Ranks map[Rank]Outcomes `json:"ranks,omitempty"`
}

// Outcomes is what became of some packets. What is only observed counts as refused.
type Outcomes struct {
	Admitted uint64 `json:"admitted"`
	Refused  uint64 `json:"refused"`
}

func (o Outcomes) plus(more bpf.Outcomes) Outcomes {
	return Outcomes{o.Admitted + more.Admitted, o.Refused + more.Refused}
}

// newcomersFor is how long a CPU's last figure stands once packets stop.
const newcomersFor = 5 * time.Second

// Pressure sums the CPUs' figures.
func (m *Maps) Pressure() (p Pressure, err error) {
	var cpus []bpf.CPU
	err = m.Cpus.Lookup(uint32(0), &cpus)
	p.Ranks = map[Rank]Outcomes{}
	for _, cpu := range cpus {
		p.SharedBuckets += cpu.SharedBuckets
		p.AutomaticBans += cpu.Bans
		p.CookiesBack += cpu.CookiesBack
		for rank, outcomes := range cpu.Ranks[:bpf.Ranks] {
			if outcomes != (bpf.Outcomes{}) {
				p.Ranks[rankNames[rank]] = p.Ranks[rankNames[rank]].plus(outcomes)
			}
		}
		if m.clock.Now() < cpu.Now+uint64(newcomersFor) {
			p.Newcomers += max(cpu.Newcomers, cpu.EarlierNewcomers)
		}
	}
	return p, err
}

// CanOverload reports whether a limit's refusals mean that a service is overloaded.
// A subnet's do not: the service may have room for everybody else.
func CanOverload(l policy.Limit) bool { return compiler.IsRanked(l) && l.Per != policy.PerSubnet }

// Overloaded returns the shared buckets that refused a packet within the last
// second, of those that CanOverload. A hold counts as capacity.
func (m *Maps) Overloaded(g *Generation) (ids []policy.LimitID, err error) {
	for i, l := range compiler.AllLimits(g.Policy) {
		if !CanOverload(l) {
			continue
		}
		key := compiler.LimitKey(g.Limits[i].ID)
		table := g.Tables[key]
		err := m.withTable(table, func(words []uint64) error {
			refusals := words[bpf.RefusedAtWord:][:1]
			if !compiler.IsSingle(l) {
				refusals = words[table.Hashed*bpf.LineWords:]
			}
			if m.anyWithinASecond(refusals) {
				ids = append(ids, g.Limits[i].ID)
			}
			return m.checkInUse(key, table)
		})
		if err != nil {
			return nil, err
		}
	}
	holds, err := m.Holds()
	capacity := policy.LimitID{Per: policy.PerHost, Unit: policy.Packets}
	if slices.ContainsFunc(holds, func(h LiveHold) bool { return h.Overloaded }) && !slices.Contains(ids, capacity) {
		ids = append(ids, capacity)
	}
	return ids, err
}

func (m *Maps) anyWithinASecond(times []uint64) bool {
	now := m.clock.Now()
	for i := range times {
		if at := atomic.LoadUint64(&times[i]); at != 0 && now < at+uint64(time.Second) {
			return true
		}
	}
	return false
}
