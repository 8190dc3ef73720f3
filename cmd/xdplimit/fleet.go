package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control/fleet"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	// A dead Redis is reported after this long, before any change is sent to it.
	redisPatience = 5 * time.Second
	// Hosts need seconds to load the longest lists.
	hostPatience = 30 * time.Second
)

func init() { register(groupService, newFleetCommand) }

func newFleetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Show or change every host of a fleet",
		Long: `A fleet is the hosts whose agents name the same Redis and fleet. These commands
talk only to that Redis, so they run anywhere and need no privileges. A change
waits for the hosts that are in touch, and fails if one refuses it. The others
catch up when they return.`,
		Example: `  export XDPLIMIT_REDIS=redis://10.0.0.5:6379
  xdplimit fleet apply policy.yaml
  xdplimit fleet status`,
	}
	flags := cmd.PersistentFlags()
	flags.String("redis", "", "the fleet's Redis, as a `URL`")
	flags.String("fleet", fleet.DefaultName, "the fleet's `NAME`")
	fromEnvironment(flags, "redis", "fleet")
	cmd.AddCommand(newFleetStatusCommand(), newFleetApplyCommand(), newFleetConfirmCommand(), newFleetBanCommand(), newFleetUnbanCommand())
	return cmd
}

// withFleet runs a command on a fleet whose Redis has just answered.
func withFleet(cmd *cobra.Command, run func(context.Context, *fleet.Fleet) error) error {
	url := cmd.Flag("redis").Value.String()
	if url == "" {
		return policy.Invalidf("name the fleet's Redis: give --redis redis://HOST:6379, or set XDPLIMIT_REDIS")
	}
	f, err := fleet.Dial(url, cmd.Flag("fleet").Value.String())
	if err != nil {
		return &policy.Invalid{Err: err}
	}
	defer f.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), redisPatience)
	defer cancel()
	if err := f.Ping(ctx); err != nil {
		return err
	}
	return run(cmd.Context(), f)
}

// fleetChangeJSON is what --json prints of a change to a fleet.
type fleetChangeJSON struct {
	changeJSON
	Hosts *fleet.Outcome `json:"hosts,omitempty"`
}

func newFleetApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Replace the policy of every host",
		Long: `Send a policy, with its lists, to every host. Each checks it against its own
lock-out guard. Applying the same policy again undoes what was changed by hand.`,
		Args: takes(1, 1),
	}
	baseDir, c := baseDirFlag(cmd), changeFlags(cmd)
	cmd.Flag("confirm-within").Usage = "undo the change unless \"xdplimit fleet confirm\" follows within `TIME`"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := policy.Load(args[0], *baseDir)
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
		say(c.cmd, "Run \"xdplimit fleet confirm\" within %s, or the change is undone.", formatSpan(time.Until(deadline)))
	}
	return errors.Join(err, judgeOutcome(c.cmd, f, result.Hosts))
}

func printFleetChange(cmd *cobra.Command, result fleetChangeJSON) {
	out := cmd.OutOrStdout()
	for _, change := range result.Changes {
		fmt.Fprintln(out, safeText(change.String()))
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
already undone, or if a host has not been heard from since it came.`,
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
		return changeFleet(cmd, *asJSON, describeSources(sources)+": not banned", func(ctx context.Context, f *fleet.Fleet) (*fleet.Change, error) {
			return f.Unban(ctx, sources)
		})
	}
	return cmd
}

// changeFleet sends a change, waits for the hosts, and says on how many it is done.
func changeFleet(cmd *cobra.Command, asJSON bool, done string, send func(context.Context, *fleet.Fleet) (*fleet.Change, error)) error {
	return withFleet(cmd, func(ctx context.Context, f *fleet.Fleet) error {
		sent, err := send(ctx, f)
		if err != nil {
			return err
		}
		outcome, err := sent.Wait(ctx, hostPatience)
		if err != nil {
			return err
		}
		if asJSON {
			err = printJSON(cmd, map[string]*fleet.Outcome{"hosts": outcome})
		} else {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s on %s\n", done, countApplied(outcome))
		}
		return errors.Join(err, judgeOutcome(cmd, f, outcome))
	})
}

func countApplied(o *fleet.Outcome) string {
	if len(o.Applied) == o.Hosts() {
		return plural(o.Hosts(), "host")
	}
	return fmt.Sprintf("%d of %s", len(o.Applied), plural(o.Hosts(), "host"))
}

// judgeOutcome names the hosts that lack a change, and fails unless they are only silent.
func judgeOutcome(cmd *cobra.Command, f *fleet.Fleet, o *fleet.Outcome) error {
	if o.Hosts() == 0 {
		say(cmd, "No agent has joined %s. Those that do will catch up.", f)
	}
	if len(o.Silent) > 0 {
		say(cmd, "Silent, and will catch up on return: %s.", nameHosts(o.Silent))
	}
	if len(o.Waiting) > 0 {
		say(cmd, "xdplimit: no answer yet from %s: see \"xdplimit fleet status\"", nameHosts(o.Waiting))
	}
	var reasons []string
	refusers := map[string][]string{}
	for _, r := range o.Refused {
		if refusers[r.Reason] == nil {
			reasons = append(reasons, r.Reason)
		}
		refusers[r.Reason] = append(refusers[r.Reason], r.Host)
	}
	for _, reason := range reasons {
		say(cmd, "xdplimit: %s refused: %s", nameHosts(refusers[reason]), reason)
	}
	if len(o.Refused)+len(o.Waiting) > 0 {
		return errReported
	}
	return nil
}

func nameHosts(names []string) string {
	const mostNamed = 5
	if len(names) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNamed], ", "), len(names)-mostNamed)
	}
	return strings.Join(names, ", ")
}
