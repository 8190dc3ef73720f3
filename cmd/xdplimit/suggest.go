package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/replay"
	"github.com/xdplimit/xdplimit/internal/observe/suggest"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupPolicy, newSuggestCommand) }

type suggestFlags struct {
	length time.Duration
	local  []string
}

func newSuggestCommand() *cobra.Command {
	f := &suggestFlags{length: 30 * time.Second}
	cmd := &cobra.Command{
		Use:   "suggest [CAPTURE]",
		Short: "Print a policy that fits this host's services and traffic",
		Long: `Print a policy with a rule for each service, and the reason for each number. It
is in observe mode, and nothing is applied.

With no CAPTURE it watches this host, through the attached limiter, whatever its
policy. Choose a busy time with no flood. Ctrl-C ends the watch early.
CAPTURE is a pcap or pcapng file, or - for the standard input.`,
		Example: `  xdplimit suggest --for 10m > policy.yaml
  xdplimit suggest monday.pcap > policy.yaml`,
		Args: takes(0, 1),
		RunE: f.run,
	}
	durationVar(cmd.Flags(), &f.length, "for", "watch this host for `TIME` (default 30s)")
	cmd.Flags().StringSliceVar(&f.local, "local", nil, "the capturing host is `CIDR`; may be repeated (default: a guess)")
	return cmd
}

func (f *suggestFlags) run(cmd *cobra.Command, args []string) (err error) {
	ctx, stop := untilInterrupted(cmd)
	defer stop()
	var survey *suggest.Survey
	if len(args) == 0 {
		survey, err = f.watch(ctx, cmd)
	} else {
		survey, err = f.read(ctx, cmd, args[0])
	}
	if err != nil {
		return err
	}
	findings := survey.Findings()
	page.Suggestion(cmd.OutOrStdout(), findings)
	if warning := page.FloodWarning(findings); warning != "" {
		say(cmd, "%s", warning)
	}
	return nil
}

func (f *suggestFlags) watch(ctx context.Context, cmd *cobra.Command) (survey *suggest.Survey, err error) {
	switch {
	case len(f.local) > 0:
		return nil, policy.Invalidf("--local is for a capture: name one, or leave it out")
	case f.length < time.Second:
		return nil, policy.Invalidf("--for %s is too short to show a rate: watch for at least 1s", policy.FormatDuration(f.length))
	}
	err = withLimiter(cmd, func(l *control.Limiter) error {
		ctx, cancel := context.WithTimeout(ctx, f.length)
		defer cancel()
		say(cmd, "Watching for %s. Ctrl-C ends that early.", page.Span(f.length))
		survey, err = suggest.FromHost(ctx, l)
		return err
	})
	return survey, err
}

func (f *suggestFlags) read(ctx context.Context, cmd *cobra.Command, path string) (*suggest.Survey, error) {
	if cmd.Flag("for").Changed {
		return nil, policy.Invalidf("--for is for watching this host: leave out either it or the capture")
	}
	local, err := parseEntries(f.local)
	if err != nil {
		return nil, fmt.Errorf("--local %w", err)
	}
	capture, err := openCapture(path)
	if err != nil {
		return nil, err
	}
	defer capture.Close()
	progress := startProgress(cmd.ErrOrStderr(), capture)
	defer progress.stop()
	survey, err := suggest.FromCapture(ctx, progress, local)
	switch _, damaged := errors.AsType[*replay.CaptureError](err); {
	case damaged:
		return nil, policy.Invalidf("%s: %w", capture.Name(), err)
	case err != nil && ctx.Err() == nil:
		return nil, err
	case survey.IsEmpty():
		return nil, policy.Invalidf("%s has no incoming IP packets: capture a busy time, and see that --local names only this host", capture.Name())
	}
	return survey, nil
}
