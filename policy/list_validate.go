package policy

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
)

var digestPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)

func checkList(key string, list List) error {
	for _, part := range list {
		a := part.Addresses
		switch {
		case a == nil || a.Count < 1 || !digestPattern.MatchString(a.Digest):
			return keyErrorf(key, "%s has a part with no entries: apply the policy again", key)
		case a.Count > MaxListEntries:
			return under(key, errTooManyEntries)
		case part.File != "" && !filepath.IsAbs(part.File):
			return keyErrorf(key, "%s names the file %s by a relative path: apply the policy again", key, quote(part.File))
		}
	}
	return nil
}

var errTooManyEntries = errors.New("lists may hold 4 million entries in all, and these have more: merge addresses into prefixes, or drop a list")

func (p *Policy) checkListEntries() error {
	if slices.Concat(p.Lists()...).Count() > MaxListEntries {
		return errTooManyEntries
	}
	return nil
}
