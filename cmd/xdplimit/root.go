package main

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/policy"
)

// The groups that help lists commands in.
const (
	groupStart   = "start"
	groupPolicy  = "policy"
	groupBlock   = "block"
	groupObserve = "observe"
	groupService = "service"
)

var groups = []*cobra.Group{
	{ID: groupStart, Title: "Start and stop:"},
	{ID: groupPolicy, Title: "Change the policy:"},
	{ID: groupBlock, Title: "Let in and keep out:"},
	{ID: groupObserve, Title: "See what happens:"},
	{ID: groupService, Title: "Run as a service, or on many hosts:"},
}

type registration struct {
	group string
	build func() *cobra.Command
}

var registered []registration

// register adds a command to every root. Each command's file calls it from init.
func register(group string, build func() *cobra.Command) {
	registered = append(registered, registration{group, build})
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "xdplimit",
		Short: "Limit the rate of incoming traffic in the network driver",
		Long: `xdplimit drops flood traffic in the network driver, with XDP. A limiter keeps
working after the command exits, until "detach" or a reboot. With no command,
xdplimit shows its status.

Exit status: 0 done, 1 failed, 2 wrong usage or invalid input, 3 nothing attached.`,
		Example: `  xdplimit attach eth0 --capacity auto
  xdplimit agent
  xdplimit incidents
  xdplimit detach`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			history.NameProgram(cmd.CommandPath())
			return readEnvironment(cmd)
		},
	}
	root.SetFlagErrorFunc(flagError)
	root.PersistentFlags().String("bpffs", "", "pin state in `DIR`, a BPF file system (default /sys/fs/bpf)")
	root.PersistentFlags().String("state-dir", "/var/lib/xdplimit", "keep bans, the history, incidents and last good copies in `DIR`")
	fromEnvironment(root.PersistentFlags(), "bpffs", "state-dir")
	showStatus(root)
	root.AddGroup(groups...)
	for _, r := range registered {
		cmd := r.build()
		cmd.GroupID = r.group
		root.AddCommand(cmd)
	}
	refuseUnknownCommands(root)
	refuseUnknownTopics(root)
	return root
}

// refuseUnknownCommands makes a mistyped command a one-line error at every
// level, where cobra would print help and succeed.
func refuseUnknownCommands(parent *cobra.Command) {
	if !parent.HasSubCommands() {
		return
	}
	parent.SuggestionsMinimumDistance = 2
	parent.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		remedy := "see \"" + cmd.CommandPath() + " --help\""
		if nearest := nearestCommand(cmd, args[0]); nearest != "" {
			remedy = "the nearest is \"" + nearest + "\""
		}
		return policy.Invalidf("unknown command %q: %s", args[0], remedy)
	}
	if parent.RunE == nil {
		parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range parent.Commands() {
		refuseUnknownCommands(sub)
	}
}

// nearestCommand is empty if none is near.
func nearestCommand(parent *cobra.Command, typed string) string {
	similar := parent.SuggestionsFor(typed)
	if len(similar) == 0 {
		return ""
	}
	return slices.MinFunc(similar, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
}

// refuseUnknownTopics does the same for "help COMMAND".
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		topic, rest, err := root.Find(args)
		if err != nil || !topic.HasSubCommands() {
			return err
		}
		return topic.ValidateArgs(rest)
	}
}
