package main

import (
	"bufio"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/page"
)

func init() { register(groupBlock, newBansCommand) }

func newBansCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bans",
		Short: "List the bans that hold, by hand and automatic",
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
			page.Table(out, "", banRows(bans))
			return out.Flush()
		})
	}
	return cmd
}

func banRows(bans []control.Ban) [][]string {
	rows := [][]string{{"SOURCE", "ENDS IN", "BANNED FROM"}}
	for _, ban := range bans {
		ends, from := "never", "the host"
		if !ban.Until.IsZero() {
			ends = page.Span(time.Until(ban.Until))
		}
		if ban.Rule != "" {
			from = "rule " + ban.Rule
		}
		rows = append(rows, []string{describeSource(ban.Source), ends, from})
	}
	return rows
}
