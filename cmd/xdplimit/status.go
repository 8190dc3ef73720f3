package main

import (
	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/page"
)

func init() { register(groupObserve, newStatusCommand) }

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show interfaces, limits and counters",
		Long: `Show the interfaces with their XDP mode, where the policy came from, its limits,
what each rule passed and dropped, and anything that needs attention.`,
		Args: takes(0, 0),
	}
	showStatus(cmd)
	return cmd
}

// showStatus makes a command print the status, as the bare command does too.
func showStatus(cmd *cobra.Command) {
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withLimiter(cmd, func(l *control.Limiter) error {
			report, err := page.ReadStatus(l)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, report)
			}
			page.Status(cmd.OutOrStdout(), report)
			return nil
		})
	}
}
