package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupObserve, newCaptureCommand) }

type captureFlags struct {
	path   string
	count  int
	length time.Duration

	passed, dropped bool
}

func newCaptureCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capture -w FILE",
		Short: "Write a sample of dropped or passed packets as pcapng",
		Long: `Write the first 512 bytes of dropped packets, which tcpdump never sees, and of
those that observe mode would drop. Each has its reason and rule in its comment.
It takes every one at low rates, and a random sample of a flood.`,
		Example: `  xdplimit capture -w dropped.pcapng
  xdplimit capture -w passed.pcapng --passed
  xdplimit capture -w - --count 20 | tcpdump -nr -`,
		Args: takes(0, 0),
	}
	f := captureFlags{count: 1000, length: 10 * time.Second}
	flags := cmd.Flags()
	flags.StringVarP(&f.path, "write", "w", "", "write to `FILE`, or - for the standard output")
	flags.FuncP("count", "c", "stop after `N` packets (default 1000)", func(text string) (err error) {
		f.count, err = policy.ParseCount(text)
		return err
	})
	durationVar(flags, &f.length, "for", "stop after `TIME` (default 10s)")
	flags.BoolVar(&f.passed, "passed", false, "take the packets that pass instead")
	flags.BoolVar(&f.dropped, "dropped", false, "with --passed, take both kinds")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case f.path == "":
			return policy.Invalidf("there is nowhere to write: give -w FILE, or -w - for a pipe")
		case f.path == "-" && page.IsTerminal(cmd.OutOrStdout()):
			return policy.Invalidf(`a terminal cannot show pcapng: give -w FILE, or add "| tcpdump -nr -"`)
		}
		return withLimiter(cmd, func(l *control.Limiter) error { return f.run(cmd, l) })
	}
	return cmd
}

func (f *captureFlags) run(cmd *cobra.Command, l *control.Limiter) error {
	ctx, stop := untilInterrupted(cmd)
	defer stop()
	capture, err := traffic.NewCapture(l, f.passed, f.dropped || !f.passed)
	if err != nil {
		return err
	}
	defer capture.Close()
	out, err := createPrivate(f.path) // packets hold other people's data
	if err != nil {
		return err
	}
	noun, none := f.words()
	say(cmd, "Capturing up to %s, for at most %s.", page.Plural(f.count, noun), policy.FormatDuration(f.length))
	ctx, cancel := context.WithTimeout(ctx, f.length)
	defer cancel()
	done, err := capture.Write(ctx, out, uint64(f.count))
	switch err := errors.Join(err, out.Close()); {
	case err != nil:
		return err
	case done.Packets == 0:
		say(cmd, "%s", none)
	case done.StandFor > done.Packets:
		say(cmd, "Wrote %s, picked at random from about %s.", page.Plural(done.Packets, "packet"), page.Count(done.StandFor))
	default:
		say(cmd, "Wrote %s.", page.Plural(done.Packets, "packet"))
	}
	return nil
}

// words name what is taken, and say that there was none.
func (f *captureFlags) words() (noun, none string) {
	switch {
	case !f.passed:
		return "dropped packet", "Nothing was dropped."
	case !f.dropped:
		return "passed packet", "Nothing passed."
	}
	return "packet", "Nothing arrived."
}
