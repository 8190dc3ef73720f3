package lists

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// exports are the formats that programs write, each with the lines that give it away. A reader gets
// the groups that matched. Any other line is a row of a table, or an entry and its remark.
var exports = []struct {
	line *regexp.Regexp
	read func(r *reader, groups []string) error // nil if the line holds no entry
}{
	{regexp.MustCompile(`(?i)^((table|set|add\s+element)\s[\w\s.-]+|(define\s+\w+|elements)\s*=\s*)\{`), (*reader).nftables},
	{regexp.MustCompile(`(?i)^add\s+(\S+)\s+(\S+)([^"]*?\snomatch\b)?`), (*reader).ipsetAdd},
	{regexp.MustCompile(`(?i)^(create|flush)\s+(\S+)(?:.*\s(?:net|bit)mask\s+(\S+))?`), (*reader).ipsetStart},
	{regexp.MustCompile(`(?i)^(?:allow|deny)\s+(?:all|\S*[.:]\S*)\s*;[^#]*`), (*reader).nginx},
	{regexp.MustCompile(`(?i)^` + registry + `(\*` + bar + `|\w*` + bar + `asn)`), nil},
	{regexp.MustCompile(`(?i)^` + registry + `([a-z]{2})?` + bar + `(ipv[46])` + bar + cell + bar + cell + bar + `\w*(?:` + bar + `(available|reserved))?`), (*reader).delegation},
	{regexp.MustCompile(`^[\d.]+\|[A-Za-z]+\|\d+\|\d+\|\d*\|\d+\|[-+]?\d+$`), nil}, // a registry's first line
	{regexp.MustCompile(`^(ExitNode \w+|(Published|LastStatus) [\d-]+ [\d:]+)$`), nil},
	{regexp.MustCompile(`^ExitAddress (.*)`), func(r *reader, groups []string) error { return r.plainLine(groups[1]) }}, // Tor's exit-addresses
}

// A regional registry's rows are registry|country|type|start|value|date|status, or that as a spreadsheet saved it.
const (
	bar      = `[" ]*[|,;\t][" ]*`
	cell     = `([^|,;\t" ]*)`
	registry = `"?(?:afrinic|apnic|arin|iana|lacnic|nro|ripe(?:ncc)?)` + bar
)

func (r *reader) delegation(groups []string) error {
	country, family, start, size, unused := groups[1], groups[2], groups[3], groups[4], groups[5]
	entry, err := countFrom(start, size)
	if strings.EqualFold(family, "ipv6") {
		entry, err = ParseRange(start + "/" + size)
	}
	if err != nil {
		return err
	}
	return r.add(entry, []field{{column: r.columns.named("country"), value: cmp.Or(unused, country)}}) // no country has what is unused
}

// countFrom returns the range of so many IPv4 addresses.
func countFrom(start, count string) (netipx.IPRange, error) {
	first, _ := netip.ParseAddr(start)
	if n, _ := strconv.ParseUint(count, 10, 32); first.Is4() && n > 0 {
		if last := uint64(binary.BigEndian.Uint32(first.AsSlice())) + n - 1; last <= math.MaxUint32 {
			return netipx.IPRangeFrom(first, netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(last))))), nil
		}
	}
	return netipx.IPRange{}, fmt.Errorf("%s is not an IPv4 address and a count: check the download", text.Quote(start+"|"+count))
}

func (r *reader) ipsetStart(groups []string) error {
	verb, set, mask := strings.ToLower(groups[1]), groups[2], groups[3]
	if verb == "flush" && r.sets[setColumn.name][set] {
		return fmt.Errorf("the set %s is flushed after it was filled: remove the lines before this one", text.Quote(set))
	}
	if mask != "" {
		r.masks[strings.ToLower(set)] = mask
	}
	return r.spend(1)
}

func (r *reader) ipsetAdd(groups []string) error {
	w, selected := r.inSet(groups[1])
	if !selected {
		return nil
	}
	entry, err := ParseRange(groups[2])
	if mask := r.masks[strings.ToLower(groups[1])]; err == nil && mask != "" { // the set applies it to each address
		first, _ := parseRange(entry.From().String() + "/" + mask)
		entry, err = ParseRange(entry.To().String() + "/" + mask)
		entry = netipx.IPRangeFrom(first.From(), entry.To())
	}
	switch {
	case err != nil:
	case groups[3] == "":
		r.keeper(w)(entry)
	case r.selection == Every || len(r.wanted[""])+len(r.wanted[setColumn.name]) > 1:
		return errors.New("nomatch holds for its own set alone: select that set in an item of its own")
	default:
		r.spare(allow, entry)
	}
	return err
}

// accessRules is the state of nginx's "allow" and "deny" lines, which are two sets. The first
// line that matches an address decides, so the lines of the other set cut those that come after them.
type accessRules struct {
	others Merged
	merged int  // how many of them are
	ended  bool // by "all"
}

func (r *reader) nginx(groups []string) error {
	for rule := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(strings.ToLower(groups[0])), ";"), ";") {
		words := strings.Fields(rule)
		if len(words) != 2 || words[0] != "allow" && words[0] != "deny" {
			return fmt.Errorf("%s is not understood: write it like \"deny 192.0.2.0/24;\"", text.Quote(rule))
		}
		if err := r.accessRule(words[0], words[1]); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) accessRule(set, written string) error {
	a := &r.access
	if a.ended {
		return errors.New("this line comes after one for \"all\", and so never matches: remove one of them")
	}
	if a.ended = written == "all"; a.ended && set == "allow" { // as nginx does by default
		return nil
	}
	w, selected := r.inSet(set)
	entry, err := ParseRange(written)
	switch {
	case a.ended && selected && r.selection != "":
		return errors.New("\"deny all\" is no list: select \"allow\", and drop the rest with a rule")
	case a.ended:
		return nil
	case err != nil:
	case !selected:
		a.others, r.kept = append(a.others, entry), r.kept+1
	default:
		if a.merged < len(a.others) {
			a.others, err = Merge(a.others), r.spend(len(a.others))
			a.merged = len(a.others)
		}
		a.others.cut(entry, r.keeper(w))
	}
	return err
}
