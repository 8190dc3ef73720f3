package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/page"
)

func init() { register(groupStart, newDetachCommand) }

func newDetachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "detach [IFACE...]",
		Short: "Stop limiting, on some interfaces or on all",
		Long: `Detach the limiter from the named interfaces, or from all. With the last one go
the policy, counters and bans, also those saved for a reboot. It works on damaged
state too, and on an interface that brought its limiter from another network
namespace.`,
		ValidArgsFunction: completeInterfaces,
	}
	force := cmd.Flags().Bool("force", false, "do not wait for a command that holds the limiter's lock")
	cmd.RunE = func(cmd *cobra.Command, interfaces []string) error {
		waiting := func(holder string) {
			say(cmd, "Waiting for %s, which holds the limiter's lock. With --force, detach does not wait.", page.Safe(holder))
		}
		detached, err := control.DetachWith(bpffsDir(cmd), control.Detachment{
			Interfaces: interfaces, Force: *force, Waiting: waiting,
			StateDir: stateDir(cmd), Unrecorded: func(err error) { say(cmd, "Warning: %s.", page.OneLine(err.Error())) },
		})
		if err != nil {
			return err
		}
		for _, i := range detached {
			fmt.Fprintln(cmd.OutOrStdout(), page.Safe(i.Name)+": detached")
		}
		return nil
	}
	return cmd
}
