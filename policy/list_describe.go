package policy

import (
	"fmt"
	"strings"

	"go4.org/netipx"
)

// mostNamed is how many entries a description names.
const mostNamed = 5

// String describes the list briefly. It fetches only a short inline part.
func (l List) String() string {
	parts := make([]string, len(l))
	for i, part := range l {
		parts[i] = part.String()
	}
	return strings.Join(parts, ", ")
}

// String describes the part briefly.
func (p Part) String() string {
	count := countEntriesInWords(p.Addresses.Count)
	if feed := p.Feed(); !feed.IsZero() {
		return count + " in " + feed.String()
	}
	if p.Addresses.Count <= mostNamed {
		if entries, err := (List{p}).Entries(); err == nil {
			return nameEntries(entries)
		}
	}
	return count
}

func countEntriesInWords(count int) string {
	if count == 1 {
		return "1 entry"
	}
	return fmt.Sprintf("%d entries", count)
}

func nameEntries(entries []netipx.IPRange) string {
	var names []string
	for _, entry := range entries[:min(len(entries), mostNamed)] {
		names = append(names, FormatRange(entry))
	}
	return strings.Join(names, ", ") + when(len(entries) > mostNamed, fmt.Sprintf(" and %d more", len(entries)-mostNamed))
}
