package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control/fleet"
)

func newFleetBanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ban ADDR...",
		Short:   "Ban sources from every host, for a time",
		Long:    "Ban IPv4 addresses or IPv6 /64s from every host, and from hosts that join before\nthe ban ends. No ban is shortened.",
		Example: "  xdplimit fleet ban 203.0.113.9 --for 1h",
	}
	length, files, asJSON := banLengthFlag(cmd), banFileFlag(cmd), jsonFlag(cmd)
	var options fleet.Options
	forceFlag(cmd, &options.Force)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, sources, err := readBanSources(args, *files)
		if err != nil {
			return err
		}
		done := describeSources(sources) + ": banned " + describeBanLength(*length)
		return changeFleet(cmd, *asJSON, done, func(ctx context.Context, f *fleet.Fleet) (*fleet.Change, error) {
			return f.Ban(ctx, sources, *length, options)
		})
	}
	return cmd
}

func newFleetUnbanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unban ADDR...",
		Short: "Lift the bans of sources on every host",
		Long:  "Lift the bans of sources on every host, whether the fleet, the host or a rule\nmade them. Lifting an absent ban succeeds.",
	}
	files, asJSON := banFileFlag(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, sources, err := readBanSources(args, *files)
		if err != nil {
			return err
		}
		return changeFleet(cmd, *asJSON, describeSources(sources)+": no longer banned", func(ctx context.Context, f *fleet.Fleet) (*fleet.Change, error) {
			return f.Unban(ctx, sources)
		})
	}
	return cmd
}
