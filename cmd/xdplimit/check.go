package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/integrations/feeds"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupPolicy, newCheckCommand) }

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a policy and its lists, with no privileges",
		Long: `Validate a policy and its lists, and say how much kernel memory it takes and
how many addresses each list covers. It fetches each URL once. It needs no
privileges and no running limiter. "-" is the standard input.`,
		Args: takes(1, 1),
	}
	baseDir, asJSON := baseDirFlag(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		read := func(feed policy.Feed) (*policy.Addresses, error) {
			return feeds.Default.Read(cmd.Context(), feed)
		}
		p, err := policy.Loader{BaseDir: *baseDir, Read: read, Warn: warner(cmd)}.Load(args[0])
		if err != nil {
			return err
		}
		found := page.Checked{Rules: len(p.Rules), ListEntries: slices.Concat(p.Lists()...).Count(), Hash: p.Hash()}
		if found.Memory, err = control.Memory(p); err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		if found.Lists, err = page.CheckLists(p); err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, found)
		}
		page.Check(cmd.OutOrStdout(), args[0], found)
		return nil
	}
	return cmd
}
