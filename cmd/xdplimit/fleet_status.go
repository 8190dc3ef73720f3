package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/page"
)

func newFleetStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each host, its policy, and its demand and share",
		Long: `Show each host heard in the last hour, with its policy and whether that is the
fleet's. Then show how each fleet limit is divided, and the limits of the
heaviest sources.`,
		Args: takes(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withFleet(cmd, func(ctx context.Context, f *fleet.Fleet) error {
			status, err := f.Status(ctx)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, status)
			}
			page.Fleet(cmd.OutOrStdout(), status)
			return nil
		})
	}
	return cmd
}
