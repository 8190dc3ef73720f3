package feeds

import (
	"fmt"
	"slices"

	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Refresh gives every part that has a source what was read from it, and reports
// whether that changes any. doubt says why the change looks like an accident,
// and is nil if it does not. Nothing else in the policy is touched.
func Refresh(p *policy.Policy, source policy.Source, read *policy.Addresses) (changed bool, doubt, err error) {
	for _, part := range p.Feeds() {
		if part.Source() != source {
			continue
		}
		before := part.Addresses
		if err := part.Fill(read); err != nil {
			return false, nil, err
		}
		changed = changed || part.Addresses.Digest != before.Digest
		if why := lists.CheckChange(before, part.Addresses); why != nil {
			doubt = fmt.Errorf("%s looks wrong: %w", source, why)
		}
	}
	return changed, doubt, nil
}

// HeldBack is the error for a doubtful change that nobody was there to judge.
func HeldBack(doubt error) error {
	return fmt.Errorf(`%w: its old entries stay, and "xdplimit refresh --accept" takes the new ones`, doubt)
}

// Sources returns the files and URLs that a policy names, each once.
func Sources(p *policy.Policy) (sources []policy.Source) {
	for _, part := range p.Feeds() {
		if !slices.Contains(sources, part.Source()) {
			sources = append(sources, part.Source())
		}
	}
	return sources
}
