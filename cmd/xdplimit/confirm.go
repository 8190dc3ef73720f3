package main

import (
	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
)

func init() { register(groupPolicy, newConfirmCommand) }

func newConfirmCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "confirm",
		Short: "Keep a change that was made with --confirm-within",
		Long: `Keep a change that was made with --confirm-within. To be sure that you can still
log in, run it from a new session. It fails if the change was already rolled back.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withLimiter(cmd, func(l *control.Limiter) error {
				confirmed, err := l.Confirm()
				switch {
				case err != nil:
				case confirmed:
					say(cmd, "The change is kept.")
				default:
					say(cmd, "No change is waiting to be confirmed.")
				}
				return err
			})
		},
	}
}
