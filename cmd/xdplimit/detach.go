package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/page"
)

func init() { register(groupStart, newDetachCommand) }

func newDetachCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "detach [IFACE...]",
		Short: "Stop limiting, on some interfaces or on all",
		Long: `Detach the limiter from the named interfaces, or from all. With the last one go
the policy, bans and counters. It works on damaged state too.`,
		ValidArgsFunction: completeInterfaces,
		RunE: func(cmd *cobra.Command, interfaces []string) error {
			detached, err := control.Detach(bpffsDir(cmd), interfaces)
			if err != nil {
				return err
			}
			for _, i := range detached {
				fmt.Fprintln(cmd.OutOrStdout(), page.Safe(i.Name)+": detached")
			}
			return nil
		},
	}
}
