package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

// fleetChangeJSON is what --json prints of a change to a fleet.
type fleetChangeJSON struct {
	changeJSON
	Drifted []string       `json:"drifted,omitempty"` // hosts that had a policy of their own, which this replaces
	Hosts   *fleet.Outcome `json:"hosts,omitempty"`
}

func newFleetApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Replace the policy of every host",
		Long: `Send a policy, with its lists, to every host. Each checks it against its own
lock-out guard. Applying the same policy again overwrites what was changed by hand.`,
		Args: takes(1, 1),
	}
	baseDir, c := baseDirFlag(cmd), changeFlags(cmd)
	cmd.Flag("confirm-within").Usage = "roll back the change unless \"xdplimit fleet confirm\" follows within `TIME`"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := loadPolicy(cmd, newListReader(cmd), args[0], *baseDir)
		if err == nil {
			p, err = fleet.Shared(p)
		}
		if err != nil {
			return err
		}
		return withFleet(cmd, func(ctx context.Context, f *fleet.Fleet) error { return applyToFleet(ctx, f, p, c) })
	}
	return cmd
}

func applyToFleet(ctx context.Context, f *fleet.Fleet, p *policy.Policy, c *change) error {
	before, err := f.Policy(ctx)
	if err != nil {
		return err
	}
	result := fleetChangeJSON{changeJSON: changeJSON{
		Changed: !p.Equal(before), Changes: policy.Diff(before, p), DryRun: c.DryRun, Hash: p.Hash(), ConfirmWithin: c.ConfirmWithin.Seconds(),
	}}
	if result.Drifted, err = driftedHosts(ctx, f, result.Hash); err != nil {
		return err
	}
	result.Changed = result.Changed || len(result.Drifted) > 0
	deadline := time.Now().Add(c.ConfirmWithin)
	if !c.DryRun {
		sent, err := f.Apply(ctx, p, fleet.Options{Force: c.Force, ConfirmWithin: c.ConfirmWithin})
		if err != nil {
			return err
		}
		// Leave the operator time to confirm.
		if result.Hosts, err = sent.Wait(ctx, min(hostPatience, cmp.Or(c.ConfirmWithin/2, hostPatience))); err != nil {
			return err
		}
	}
	if *c.json {
		err = printJSON(c.cmd, result)
	} else {
		printFleetChange(c.cmd, result)
	}
	switch {
	case c.DryRun:
		say(c.cmd, "This was a dry run: nothing has changed, and no host was asked.")
		return err
	case c.ConfirmWithin > 0:
		say(c.cmd, "Run \"xdplimit fleet confirm\" within %s, or the change is rolled back.", page.Span(time.Until(deadline)))
	}
	return errors.Join(err, judgeOutcome(c.cmd, f, result.Hosts))
}

func driftedHosts(ctx context.Context, f *fleet.Fleet, hash string) (names []string, err error) {
	status, err := f.Status(ctx)
	if err != nil {
		return nil, err
	}
	for _, h := range status.Hosts {
		if h.Drifted && !h.Silent && h.Policy != hash {
			names = append(names, h.Name)
		}
	}
	return names, nil
}

func printFleetChange(cmd *cobra.Command, result fleetChangeJSON) {
	out := cmd.OutOrStdout()
	for _, change := range result.Changes {
		fmt.Fprintln(out, page.Safe(change.String()))
	}
	if len(result.Drifted) > 0 {
		fmt.Fprintln(out, page.Safe("replaces the changes made by hand on "+nameHosts(result.Drifted)))
	}
	if !result.Changed {
		fmt.Fprintln(out, "no change to the fleet's policy")
	}
	if result.Hosts != nil {
		fmt.Fprintf(out, "policy %s: in force on %s\n", result.Hash, countApplied(result.Hosts))
	}
}

func newFleetConfirmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "confirm",
		Short: "Keep a policy that was applied with --confirm-within",
		Long: `Keep a policy that was applied with --confirm-within. It fails if the policy was
already rolled back, or if a host has not been heard from since it came.`,
		Args: takes(0, 0),
	}
	force := cmd.Flags().Bool("force", false, "keep it even if it may have cut a host off from Redis")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return changeFleet(cmd, *asJSON, "the policy is kept", func(ctx context.Context, f *fleet.Fleet) (*fleet.Change, error) {
			return f.Confirm(ctx, *force)
		})
	}
	return cmd
}
