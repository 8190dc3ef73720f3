package lists

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// accessRules is the state of nginx's "allow" and "deny" lines, which are two
// sets. The first line that matches an address decides, so the lines of the
// other set cut those that come after them.
type accessRules struct {
	others   Merged
	unmerged bool
	merged   int  // ranges that were sorted, in all
	ended    bool // by "all"
}

var accessLine = regexp.MustCompile(`(?i)^\w+\s+(all|\S*[.:]\S*)\s*;`)

func isAccessLine(line string) bool {
	return startsWithWord(line, "allow", "deny") && accessLine.MatchString(line)
}

func (r *reader) accessLine(line string) error {
	line, _, _ = strings.Cut(strings.ToLower(line), "#")
	for rule := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(line), ";"), ";") {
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
	switch {
	case a.ended:
		return errors.New("this line comes after one for \"all\", and so never matches: remove one of them")
	case written == "all" && set == "allow": // as nginx does by default
		a.ended = true
		return nil
	case written == "all":
		if a.ended = true; r.inSet(set) && r.wanted != "" {
			return errors.New("\"deny all\" is no list: select \"allow\", and drop the rest with a rule")
		}
		return nil
	}
	entry, err := ParseRange(written)
	switch {
	case err != nil:
	case r.inSet(set):
		err = a.cut(entry, r.entries.add)
	case len(a.others) == MaxEntries:
		err = ErrTooManyEntries
	default:
		a.others, a.unmerged = append(a.others, entry), true
	}
	return err
}

func (a *accessRules) cut(entry netipx.IPRange, keep func(netipx.IPRange)) error {
	if a.unmerged {
		if a.merged += len(a.others); a.merged > MaxEntries {
			return errors.New("allow and deny take turns too often: put them in files of their own")
		}
		a.others, a.unmerged = Merge(a.others), false
	}
	a.others.Cut(entry, keep)
	return nil
}
