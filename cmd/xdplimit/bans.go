package main

import (
	"bufio"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/page"
)

func init() { register(groupBlock, newBansCommand) }

func newBansCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bans",
		Short: "List the bans in force, manual and automatic",
		Args:  takes(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withLimiter(cmd, func(l *control.Limiter) error {
			bans, err := l.Bans()
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd, bans)
			case len(bans) == 0:
				say(cmd, "No source is banned.")
				return nil
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			page.Bans(out, bans)
			return out.Flush()
		})
	}
	return cmd
}
