package main

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupStart, newAttachCommand) }

func newAttachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach IFACE...",
		Short: "Start limiting the traffic that interfaces receive",
		Long: `Attach the limiter to interfaces, with a policy file or the limit flags. With
neither, the interfaces join the running limiter. It keeps working after this
command exits, until "detach" or a reboot.

It is safe to repeat: buckets, bans and counters stay, and a newer binary
upgrades the program in place. Limit flags that would discard live rules are
refused.`,
		Example: `  xdplimit attach eth0 --capacity auto
  xdplimit attach eth0 --rate 1000/s --capacity 100k/s --mode observe
  xdplimit attach eth0 eth1 --policy policy.yaml`,
		Args:              takes(1, -1),
		ValidArgsFunction: completeInterfaces,
	}
	source := policyFlags(cmd)
	var mode control.XDPMode
	xdpFlag(cmd, &mode)
	c := changeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, interfaces []string) error {
		a := control.Attachment{Interfaces: interfaces, XDP: mode, StateDir: stateDir(cmd), Options: c.Options}
		if err := source.prepare(&a); err != nil {
			return err
		}
		a.Edit = c.recording(a.Edit)
		limiter, outcome, err := control.Attach(bpffsDir(cmd), a)
		if errors.Is(err, control.ErrNotAttached) {
			return fmt.Errorf("a first attach needs --capacity, --rate or --policy, and %w", err)
		} else if err != nil {
			return err
		}
		defer limiter.Close()
		defer warnUnrecorded(cmd, limiter.Plumbing().Unrecorded())
		c.keep(source.lists)
		return c.report(outcome)
	}
	return cmd
}

// prepare gives an attachment its edit and origin. Flags are tried on an empty
// policy first, so that a mistake in them is told before anything is loaded.
func (s *policySource) prepare(a *control.Attachment) error {
	p, err := s.load()
	switch {
	case p == nil || err != nil:
		return err
	case s.file != "":
		a.Edit, a.Origin = control.Replace(p), fileOrigin(s.file)
		return nil
	case s.edit.NamesLimit():
		a.Origin = &control.Origin{Kind: control.FromFlags}
	}
	a.Edit = func(live *policy.Policy) error { return live.SetAnew(s.edit) }
	return nil
}

// xdpFlag adds --xdp to a command.
func xdpFlag(cmd *cobra.Command, mode *control.XDPMode) {
	words := []string{"auto", "native", "generic"}
	parse := func(text string) (control.XDPMode, error) {
		if word := strings.ToLower(text); slices.Contains(words, word) {
			return control.XDPMode(word), nil
		}
		return "", policy.Invalidf("%q is unknown: write auto, native or generic", text)
	}
	parsedVar(cmd.Flags(), mode, parse, "xdp",
		"`MODE` is native (in the driver), generic (slower), or auto for the best that works (default)")
	completeWords(cmd, "xdp", words...)
}

func completeInterfaces(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	interfaces, _ := net.Interfaces() // then there is nothing to offer
	var names []string
	for _, i := range interfaces {
		if i.Flags&net.FlagLoopback == 0 {
			names = append(names, i.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
