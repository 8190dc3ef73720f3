package feeds

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/xdplimit/xdplimit/internal/base/secret"
	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Refresh gives every part that has a feed what was read from it, and reports
// whether that changes any. doubt says why the change looks like an accident,
// and is nil if it does not. Nothing else in the policy is touched.
func (c Copies) Refresh(p *policy.Policy, feed policy.Feed, read *policy.Addresses) (changed bool, doubt, err error) {
	for _, part := range p.FeedParts() {
		if !comesFrom(part, feed) {
			continue
		}
		before := part.Addresses
		if err := part.Fill(read); err != nil {
			return false, nil, err
		}
		if part.Addresses.Digest == before.Digest {
			continue
		}
		changed = true
		if why := cmp.Or(c.checkPeak(feed, read), lists.CheckChange(before, part.Addresses)); why != nil {
			doubt = fmt.Errorf("%s looks wrong: %w", feed, why)
		}
	}
	return changed, doubt, nil
}

// comesFrom also knows a URL by its name, which is all that a fleet's policy has.
func comesFrom(part *policy.Part, feed policy.Feed) bool {
	if secret.IsName(part.URL) {
		feed.URL = secret.Name(feed.URL)
	}
	return part.Feed() == feed
}

// HeldBack is the error for a doubtful change that nobody was there to judge.
func HeldBack(doubt error) error {
	return fmt.Errorf(`%w: its old entries stay, and "xdplimit refresh --accept" takes the new ones`, doubt)
}

// Of returns the files and URLs that a policy names, each once.
func Of(p *policy.Policy) (feeds []policy.Feed) {
	for _, part := range p.FeedParts() {
		if !slices.Contains(feeds, part.Feed()) {
			feeds = append(feeds, part.Feed())
		}
	}
	return feeds
}
