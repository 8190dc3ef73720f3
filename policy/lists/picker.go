package lists

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// mostColumns is how many columns a selection may name, or be found in.
const mostColumns = 16

// picker keeps the rows that are selected, and checks that they make one list.
type picker struct {
	selection Selection
	wanted    map[string]map[string]uint64 // by column and value, the hits of each so far
	bare      bool                         // no column is named
	hitNames  []string                     // the column of each bit of hits

	taken      [mostColumns]builder   // a bare value's rows are kept by column
	spared     [void][]netipx.IPRange // rows that are not taken, by their side
	side       verdict                // of those that are
	seen, kept int                    // entries, selected or not, and those in memory
	sizes      sizes
	stances    names
	void       bool
	saying     [void + 1]bool // what the rows that are taken say

	countries names // that are spelt out
	inCountry int   // rows that have one

	sets            map[string]names // by column
	choices, titled names            // values and columns, for messages
}

func newPicker(s Selection) picker {
	p := picker{selection: s, wanted: map[string]map[string]uint64{}, stances: names{}, countries: names{}, sets: map[string]names{}, choices: names{}, titled: names{}}
	if s == Every {
		return p
	}
	for name, values := range s.Values() {
		name = fold(name)
		p.bare, p.wanted[name] = name == "", map[string]uint64{}
		for _, value := range values {
			p.wanted[name][strings.ToLower(value)] = 0
		}
	}
	return p
}

// names keeps the first few hundred names that it is given.
type names map[string]bool

func (n names) add(name string) {
	const most = 300
	if len(n) < most && !n[name] {
		n[strings.Clone(name)] = true
	}
}

func (n names) String() string {
	const mostShown = 12
	var shown []string
	for _, name := range slices.Sorted(maps.Keys(n)) {
		shown = append(shown, text.Quote(name))
	}
	if len(shown) > mostShown {
		shown = append(shown[:mostShown], "and more")
	}
	return strings.Join(shown, ", ")
}

// match notes on a row whether a field selects it. "allow" and "deny" select their synonyms too.
func (p *picker) match(w *row, f field, v verdict) bool {
	if len(p.wanted) == 0 || f.value == "" {
		return false
	}
	name, key := f.folded, f.folded
	if p.titled.add(f.column.name); p.bare {
		key = ""
	} else if p.wanted[key] == nil && (f.is(roleUnnamed) && (isCountry(f) || spellsCountry(f)) || key == "countrycode") {
		name, key = "country", "country"
	}
	values, value := p.wanted[key], strings.ToLower(f.value)
	if _, ok := values[value]; !ok {
		if values != nil && (!p.bare || !isNumber(value) && !strings.ContainsAny(value, ":/") && !isMistyped(value)) {
			p.choices.add(f.value)
		}
		value = [...]string{allow: "allow", deny: "deny", void: ""}[v]
	}
	if _, ok := values[value]; !ok {
		return false
	}
	if p.bare {
		name = f.column.name
	}
	if !slices.Contains(p.hitNames, name) && len(p.hitNames) < mostColumns {
		p.hitNames = append(p.hitNames, name)
	}
	hit := uint64(1) << max(0, slices.Index(p.hitNames, name))
	values[value], w.hits = values[value]|hit, w.hits|hit
	return true
}

func (p *picker) selects(w row) bool {
	return p.bare && w.hits != 0 || !p.bare && w.hits == 1<<len(p.wanted)-1
}

func (p *picker) noteSet(c *column, name string) {
	if p.sets[c.name] == nil && len(p.sets) < mostColumns {
		p.sets[c.name] = names{}
	}
	if set := p.sets[c.name]; set != nil {
		set.add(name)
	}
}

var setColumn = &column{name: "set", folded: "set"}

// inSet returns a row of a named set, still with no entry, and whether it is selected.
func (p *picker) inSet(name string) (w row, selected bool) {
	p.seen++
	p.noteSet(setColumn, name)
	if !p.match(&w, field{column: setColumn, value: name}, noVerdict) {
		w.says = verdicts[strings.ToLower(name)]
	}
	return w, p.selects(w)
}

func (p *picker) spare(side verdict, entry netipx.IPRange) {
	p.spared[side], p.kept = append(p.spared[side], entry), p.kept+1
}

func (p *picker) keep(w row) {
	p.sizes.rows, p.sizes.fitting = p.sizes.rows+int(w.sized), p.sizes.fitting+int(w.fits)
	if !p.selects(w) {
		if w.side != noVerdict {
			p.spare(w.side, w.IPRange)
		}
		return
	}
	p.stances.add(w.stance)
	p.saying[w.says] = true
	p.side, p.void, p.kept = max(p.side, w.side), p.void || w.void, p.kept+1
	for i := range max(1, len(p.hitNames)) {
		if p.bare && w.hits>>i&1 != 0 || !p.bare && i == 0 {
			p.taken[i].add(w.IPRange)
		}
	}
}

// familyMark is what tells bad_v4 from bad_v6. ipset and nftables need a set for
// each family, so those two are one list.
var familyMark = regexp.MustCompile(`[-_.]?(ip|inet)?v?[46]($|[-_.])`)

// check returns an error that follows the list's name.
func (p *picker) check() error {
	if 2*p.inCountry > p.seen { // a few may be remarks, such as "Jordan"
		p.sets[""] = p.countries
	}
	for _, name := range slices.Sorted(maps.Keys(p.sets)) {
		distinct := names{}
		for set := range p.sets[name] {
			distinct.add(strings.Trim(familyMark.ReplaceAllString(strings.ToLower(set), "$2"), "-_."))
		}
		if p.selection == "" && len(distinct) > 1 {
			return fmt.Errorf("holds separate lists (%s): name some with \"select\", or all with \"*\"", p.sets[name])
		}
	}
	if len(p.stances) > 1 || p.void {
		delete(p.stances, "")
		return fmt.Errorf("has rows with a verdict of their own (%s): choose rows with \"select\", as in {action: deny} or {enabled: true}, "+
			"or put # before a remark", p.stances)
	}
	for _, name := range slices.Sorted(maps.Keys(p.wanted)) {
		for _, value := range slices.Sorted(maps.Keys(p.wanted[name])) {
			if err := p.checkValue(name, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkValue refuses a value that selects nothing, or that selects other addresses in one column than in another.
func (p *picker) checkValue(name, value string) error {
	hits := p.wanted[name][value]
	switch {
	case hits != 0:
	case len(p.titled) == 0 || len(p.choices) == 0 && name == "":
		return fmt.Errorf("has no entries for %s, and nothing to select by: remove \"select\"", text.Quote(value))
	case len(p.choices) == 0:
		return fmt.Errorf("has no column %s: select by one of %s", text.Quote(name), p.titled)
	default:
		return fmt.Errorf("has no entries for %s: select one of %s", text.Quote(value), p.choices)
	}
	var first Merged
	found, differ := names{}, false
	for i, column := range p.hitNames {
		if hits>>i&1 != 0 && hits != 1<<i {
			merged, _ := p.taken[i].build().Merged() // it is in memory
			if found.add(column); first == nil {
				first = merged
			}
			differ = differ || !slices.Equal(first, merged)
		}
	}
	if differ {
		return fmt.Errorf("has %s in several columns (%s): name one, as in \"select: {COLUMN: VALUE}\" or --select COLUMN=VALUE", text.Quote(value), found)
	}
	return nil
}

// entries returns the rows that were taken, less the rows of the other side that lie inside them.
func (p *picker) entries() *Addresses {
	all, holes := &p.taken[0], p.spared[allow]
	for _, more := range p.taken[1:] {
		all.ipv4, all.ipv6 = append(all.ipv4, more.ipv4...), append(all.ipv6, more.ipv6...)
	}
	if p.side == allow {
		holes = p.spared[deny]
	}
	if len(holes) == 0 {
		return all.build()
	}
	var left builder
	slices.SortFunc(holes, Compare)
	_ = all.build().Each(func(entry netipx.IPRange) { cutInside(entry, holes, left.add) }) // it is in memory
	return left.build()
}

// says returns the verdict that all rows which were taken share.
func (p *picker) says() verdict {
	if first := slices.Index(p.saying[:], true); first >= 0 && !slices.Contains(p.saying[first+1:], true) {
		return verdict(first)
	}
	return noVerdict
}

// keeper returns a function that keeps entries as rows like w.
func (p *picker) keeper(w row) func(netipx.IPRange) {
	return func(entry netipx.IPRange) {
		w.IPRange = entry
		p.keep(w)
	}
}
