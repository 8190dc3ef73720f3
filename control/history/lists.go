package history

import (
	"errors"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// Lists are kept apart from the records, by digest, since most changes leave them as they were.
const (
	listBudget  = 64 << 20
	longestList = 1 << 21 // entries
)

func (s Store) listName(digest string) string { return s.namespace + "." + digest + ".list" }

// KeepLists saves those of a policy's lists that are new. Those that have been out of force the longest make room.
func (s Store) KeepLists(p *policy.Policy, fetch func(digest string) ([]byte, error)) error {
	grew := false
	for _, list := range p.StoredLists() {
		name := s.listName(list.Digest)
		if list.Count > longestList || s.lists.Touch(name, time.Now()) == nil {
			continue
		}
		packed, err := fetch(list.Digest)
		if err == nil {
			err = s.lists.WriteFile(name, packed)
		}
		if grew = true; err != nil {
			return err
		}
	}
	if !grew {
		return nil
	}
	names, err := s.lists.Names()
	used := map[string]time.Time{}
	for _, name := range names {
		used[name] = s.lists.Time(name)
	}
	slices.SortFunc(names, func(a, b string) int { return used[a].Compare(used[b]) })
	return errors.Join(err, prune(s.lists, names, listBudget))
}

func (s Store) fetchList(digest string) ([]byte, error) { return s.lists.ReadFile(s.listName(digest)) }

func (s Store) copyName() string { return s.namespace + ".by-hand.yaml" }

// KeepCopy writes a policy as a file that "apply" reads.
func (s Store) KeepCopy(p *policy.Policy) error {
	text, err := p.FormatAs(policy.Printing{})
	if err != nil {
		return err
	}
	return s.copies.WriteFile(s.copyName(), text)
}

// CopyPath returns where that file is, or "" if there is none.
func (s Store) CopyPath() string {
	if s.copies.Time(s.copyName()).IsZero() {
		return ""
	}
	return s.copies.Path(s.copyName())
}
