// Command xdplimit limits the rate of incoming traffic in the network driver.
//
// This package holds flags and wiring only, in a file for each command.
package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// The exit statuses. Scripts depend on them.
const (
	exitFailed      = 1
	exitInvalid     = 2
	exitNotAttached = 3
)

// errReported fails a command that has already said why.
var errReported = errors.New("already reported")

func main() {
	os.Exit(execute(newRoot()))
}

// execute runs a command tree, reports its error and returns the exit status.
func execute(root *cobra.Command) int {
	started := false
	beforeEachRun(root, func() { started = true })
	stdout := &checkedFile{File: os.Stdout}
	root.SetOut(stdout)
	cmd, err := root, refuseStrayRedisURL(os.Args[1:])
	if err == nil {
		cmd, err = root.ExecuteC()
	}
	if err = cmp.Or(err, stdout.err); err == nil {
		return 0
	}
	if !started && !policy.IsInvalid(err) {
		err = policy.Invalidf("%w: see \"%s --help\"", err, cmd.CommandPath())
	}
	if !errors.Is(err, errReported) {
		say(root, "xdplimit: %s", describeError(err))
	}
	return exitStatus(err)
}

// describeError does not claim that nothing is attached while packets are filtered.
func describeError(err error) string {
	if errors.Is(err, control.ErrNotAttached) {
		if elsewhere := control.PinnedElsewhere(); elsewhere != nil {
			return "nothing is attached here, but " + elsewhere.Error()
		}
	}
	return err.Error()
}

// beforeEachRun is how cobra's own errors, which are all of usage, are told
// from those of a command.
func beforeEachRun(cmd *cobra.Command, hook func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			hook()
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		beforeEachRun(sub, hook)
	}
}

func exitStatus(err error) int {
	switch {
	case errors.Is(err, control.ErrNotAttached):
		return exitNotAttached
	case policy.IsInvalid(err):
		return exitInvalid
	default:
		return exitFailed
	}
}

// untilInterrupted returns a context that the first Ctrl-C ends. A second one
// ends the process, even if that is stuck on a pipe.
func untilInterrupted(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
