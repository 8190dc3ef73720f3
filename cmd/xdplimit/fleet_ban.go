package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
)

func newFleetBanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ban ADDR...",
		Short: "Ban sources from every host, for a time",
		Long: `Ban addresses, prefixes or ranges from every host, and from hosts that join before
the ban ends. A lone IPv6 address means its /64. No ban is shortened.`,
		Example: "  xdplimit fleet ban 203.0.113.9 --for 1h",
	}
	request, asJSON := banFlags(cmd), jsonFlag(cmd)
	var options fleet.Options
	forceFlag(cmd, &options.Force)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := request.read(args); err != nil {
			return err
		}
		return changeFleet(cmd, *asJSON, request.describeBan(), func(ctx context.Context, f *fleet.Fleet) (*fleet.Change, error) {
			return f.AddBans(ctx, request.bans, options)
		})
	}
	return cmd
}

func newFleetUnbanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unban ADDR...",
		Short: "Lift the bans of sources on every host",
		Long: `Lift the bans that lie within addresses, prefixes or ranges on every host, whether
the fleet, the host or a rule made them. Lifting an absent ban succeeds.`,
	}
	request, asJSON := unbanFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := request.read(args); err != nil {
			return err
		}
		return changeFleet(cmd, *asJSON, request.describe()+": bans lifted", func(ctx context.Context, f *fleet.Fleet) (*fleet.Change, error) {
			change, remain, err := f.Unban(ctx, request.sources, request.tag)
			noteRemainingBans(cmd, "xdplimit fleet", remain)
			return change, err
		})
	}
	return cmd
}
