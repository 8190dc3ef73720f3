package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

// withLimiter runs a command on the running limiter.
func withLimiter(cmd *cobra.Command, run func(*control.Limiter) error) error {
	limiter, err := control.Open(bpffsDir(cmd))
	if err != nil {
		return err
	}
	defer limiter.Close()
	if cmd.Flag("state-dir").Changed || limiter.Plumbing().StateDir() == "" {
		limiter.Plumbing().UseStateDir(stateDir(cmd))
	}
	defer func() { warnUnrecorded(cmd, limiter.Plumbing().Unrecorded()) }()
	return run(limiter)
}

// change is the flags, and the output, of every command that changes the policy.
type change struct {
	control.Options
	cmd     *cobra.Command
	json    *bool
	changes []policy.Change
}

func changeFlags(cmd *cobra.Command) *change {
	c := &change{cmd: cmd, changes: []policy.Change{}}
	durationVar(cmd.Flags(), &c.ConfirmWithin, "confirm-within",
		"roll back the change unless \"xdplimit confirm\" follows within `TIME`")
	cmd.Flags().BoolVar(&c.DryRun, "dry-run", false, "check and print the change, but do not make it")
	forceFlag(cmd, &c.Force)
	c.json = jsonFlag(cmd)
	return c
}

func forceFlag(cmd *cobra.Command, force *bool) {
	cmd.Flags().BoolVar(force, "force", false, "go ahead even if it cuts off your SSH session, the gateway or the agent's Redis")
}

func fileOrigin(path string) *control.Origin {
	name := "stdin"
	if absolute, err := filepath.Abs(path); err == nil && path != policy.Stdin {
		name = absolute
	}
	return &control.Origin{Kind: control.FromFile, Name: name}
}

// edit changes the live policy, and prints what changed.
func (c *change) edit(edit func(*policy.Policy) error) (outcome *control.Outcome, err error) {
	err = withLimiter(c.cmd, func(l *control.Limiter) error {
		if outcome, err = l.Change(c.recording(edit), c.Options); err != nil {
			return err
		}
		return c.report(outcome)
	})
	return outcome, err
}

// recording makes an edit note what it changes. After the commit it would be
// too late, since the entries of the old lists are gone.
func (c *change) recording(edit func(*policy.Policy) error) func(*policy.Policy) error {
	if edit == nil {
		return nil
	}
	return func(p *policy.Policy) error {
		before := p.Clone()
		if err := edit(p); err != nil {
			return err
		}
		c.changes = policy.Diff(before, p)
		return nil
	}
}

// changeJSON is what --json prints of a change.
type changeJSON struct {
	Changed       bool                `json:"changed"`
	Changes       []policy.Change     `json:"changes"`
	DryRun        bool                `json:"dry_run,omitempty"`
	Hash          string              `json:"policy_hash"`
	ConfirmWithin float64             `json:"confirm_within_seconds,omitempty"`
	Interfaces    []control.Interface `json:"interfaces,omitempty"`
	Upgraded      bool                `json:"upgraded,omitempty"`
	ShedRules     []string            `json:"shed_rules,omitempty"`
}

func (c *change) report(o *control.Outcome) error {
	changes := c.changes
	if o.ShedBefore != o.ShedAfter {
		changes = append(changes, policy.Change{Subject: "shed", Before: shedWord(o.ShedBefore), After: shedWord(o.ShedAfter)})
	}
	changed := o.Changed || o.Upgraded || len(o.Linked) > 0
	defer c.remind(o)
	if *c.json {
		return printJSON(c.cmd, changeJSON{
			Changed: changed, Changes: changes, DryRun: c.DryRun, Hash: o.After.Hash(), ConfirmWithin: o.Pending.Seconds(),
			Interfaces: o.Interfaces, Upgraded: o.Upgraded, ShedRules: page.ShedRules(o.After, o.ShedAfter),
		})
	}
	out := c.cmd.OutOrStdout()
	for _, i := range o.Interfaces {
		fmt.Fprintln(out, page.Safe(i.Name+": attached, "+page.XDP(i)))
	}
	if c.DryRun && len(o.Linked) > 0 {
		fmt.Fprintln(out, page.Safe(strings.Join(o.Linked, ", ")+": would be attached"))
	}
	if o.Upgraded {
		fmt.Fprintln(out, "program: upgraded in place")
	}
	for _, change := range changes {
		fmt.Fprintln(out, page.Safe(change.String()))
	}
	if !changed && len(o.Interfaces) == 0 {
		fmt.Fprintln(out, "no change")
	}
	return nil
}

func (c *change) remind(o *control.Outcome) {
	for _, warning := range o.Warnings {
		say(c.cmd, "Warning: %s.", page.OneLine(warning.Error()))
	}
	switch {
	case c.DryRun:
		say(c.cmd, "This was a dry run: nothing has changed.")
	case o.Pending > 0:
		say(c.cmd, "Run \"xdplimit confirm\" within %s, or the change is rolled back.", page.Span(o.Pending))
	case o.Changed || len(o.Interfaces) > 0: // whoever attaches expects protection
		noteObserving(c.cmd, o.After)
	}
	if !c.DryRun && o.After.AutoCapacity && (o.Before == nil || !o.Before.AutoCapacity) {
		say(c.cmd, `Automatic capacity works only while the agent runs. If it does not, start "xdplimit agent" or its service.`)
	}
}

func noteObserving(cmd *cobra.Command, p *policy.Policy) {
	if p.Mode == policy.Observe {
		say(cmd, "The mode is observe, so drops are only counted%s. \"xdplimit set --mode enforce\" makes them.", exceptEnforcing(p))
	}
}

func exceptEnforcing(p *policy.Policy) string {
	if slices.ContainsFunc(p.Rules, func(r policy.Rule) bool { return r.Mode == policy.Enforce }) {
		return ", except in rules whose own mode is enforce"
	}
	return ""
}
