package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/page"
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
waits for the hosts that are online, and fails if one refuses it. The others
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

// refuseStrayRedisURL runs before the arguments are parsed. Any later error, or
// the agent's log, could quote the URL with its password.
func refuseStrayRedisURL(args []string) error {
	for i, arg := range args {
		isValue := strings.HasPrefix(arg, "--redis=") || i > 0 && args[i-1] == "--redis"
		if fleet.HoldsURL(arg) && (!isValue || slices.Contains(args[:i], "--")) {
			return policy.Invalidf("argument %d looks like a Redis URL: put --redis before it, or set XDPLIMIT_REDIS", i+1)
		}
	}
	return nil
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
		return page.Plural(o.Hosts(), "host")
	}
	return fmt.Sprintf("%d of %s", len(o.Applied), page.Plural(o.Hosts(), "host"))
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
