package policy

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Names is the DNS names of a rule: the union of its parts. Each stands for all names below it too.
type Names []NamePart

// NamePart is the names of one file or, with none, those written inline.
type NamePart struct {
	File    string         `json:"file,omitempty"` // absolute
	Domains *lists.Domains `json:"domains"`
}

// NamesOf returns inline names.
func NamesOf(names ...dns.Name) Names { return Names{{Domains: lists.NewDomains(names)}} }

// Count returns how many names there are. It fetches none.
func (n Names) Count() (count int) {
	for _, part := range n {
		count += part.Domains.Count
	}
	return count
}

// All returns the names of every part.
func (n Names) All() (all []dns.Name, _ error) {
	for _, part := range n {
		names, err := part.Domains.Names()
		if err != nil {
			return nil, err
		}
		all = append(all, names...)
	}
	return all, nil
}

// String describes the names briefly, and differently for different names.
func (n Names) String() string {
	parts := make([]string, len(n))
	for i, part := range n {
		if parts[i] = part.listed(", ", mostNamed); parts[i] == "" {
			parts[i] = fmt.Sprintf("%s (%.8s)%s", countEntriesInWords(part.Domains.Count), part.Domains.Digest,
				when(part.File != "", " in "+part.File))
		}
	}
	return strings.Join(parts, ", ")
}

// listed is empty for a file, or for more names than most.
func (p NamePart) listed(separator string, most int) string {
	if p.File != "" || p.Domains.Count > most {
		return ""
	}
	names, _ := p.Domains.Names()
	return strings.Join(nameTexts(names), separator)
}

func nameTexts(names []dns.Name) []string {
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = name.String()
	}
	slices.Sort(texts)
	return texts
}

// nameSet is Names made ready to be searched. Nil is no condition.
type nameSet struct {
	Names
	fetch func() (map[dns.Name]bool, error)
}

func (n Names) set() *nameSet {
	if len(n) == 0 {
		return nil
	}
	return &nameSet{n, sync.OnceValues(func() (map[dns.Name]bool, error) {
		all, err := n.All()
		set := make(map[dns.Name]bool, len(all))
		for _, name := range all {
			set[name] = true
		}
		return set, err
	})}
}

func (s *nameSet) holds(name dns.Name) (bool, error) {
	set, err := s.fetch()
	for name != "" && !set[name] {
		name = name.Parent()
	}
	return set[name], err
}

func (s *nameSet) matches(payload []byte) (bool, error) {
	if s == nil {
		return true, nil
	}
	if q, sound := dns.Parse(payload); sound {
		return s.holds(q.Name)
	}
	return false, nil
}

// covers compares name by name only what is short and inline. What a file holds today is no mistake in the policy.
func (s *nameSet) covers(inner *nameSet) bool {
	if s == nil || inner == nil {
		return s == nil
	}
	return !slices.ContainsFunc(inner.Names, func(part NamePart) bool {
		same := func(o NamePart) bool { return o.File == part.File && o.Domains.Digest == part.Domains.Digest }
		return !slices.ContainsFunc(s.Names, same) && !s.holdsAll(part)
	})
}

func (s *nameSet) holdsAll(part NamePart) bool {
	const mostCompared = 100
	unsettled := func(p NamePart) bool { return p.File != "" || p.Domains.Count > mostCompared }
	if unsettled(part) || slices.ContainsFunc(s.Names, unsettled) {
		return false
	}
	names, err := part.Domains.Names()
	return err == nil && !slices.ContainsFunc(names, func(name dns.Name) bool {
		held, _ := s.holds(name)
		return !held
	})
}
