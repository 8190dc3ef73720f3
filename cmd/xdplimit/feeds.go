package main

import (
	"github.com/spf13/cobra"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/integrations/feeds"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func warner(cmd *cobra.Command) func(error) {
	return func(err error) { say(cmd, "Warning: %s.", page.OneLine(err.Error())) }
}

func newListReader(cmd *cobra.Command) *feeds.Reader {
	return &feeds.Reader{Fetcher: feeds.Default, Copies: feeds.CopiesIn(stateDir(cmd)), Warn: warner(cmd)}
}

// loadPolicy reads a policy for use. A file is the operator's own and must be right.
// A URL is somebody else's, so if it fails its last good copy will do.
func loadPolicy(cmd *cobra.Command, lists *feeds.Reader, path, baseDir string) (*policy.Policy, error) {
	mayAllow := func(entry netipx.IPRange) bool { return control.MayKeepAllowing(bpffsDir(cmd), entry) }
	return policy.Loader{BaseDir: baseDir, Warn: lists.Warn, MayAllow: mayAllow, Read: func(feed policy.Feed) (*policy.Addresses, error) {
		if feed.URL != "" {
			return lists.Best(cmd.Context(), feed)
		}
		return lists.Fresh(cmd.Context(), feed)
	}}.Load(path)
}

// judge lets a doubtful change to a list through if it is accepted or forced.
func (c *change) judge(doubt error, accepted bool) error {
	switch {
	case doubt == nil:
	case accepted || c.Force:
		say(c.cmd, "Warning: %s.", page.OneLine(doubt.Error()))
	default:
		return feeds.HeldBack(doubt)
	}
	return nil
}

// keep saves the lists of a change that was made. One that may yet be rolled back is left to the agent.
func (c *change) keep(lists *feeds.Reader) {
	if !c.DryRun && c.ConfirmWithin == 0 {
		lists.Keep()
	}
}
