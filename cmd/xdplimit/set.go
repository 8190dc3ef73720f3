package main

import (
	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupPolicy, newSetCommand) }

func newSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set [RULE]",
		Short: "Change one limit, the capacity or the mode",
		Long: `Change only what the flags name, and print it before and after.

The limit is picked by --per and by unit, packets or bytes, in RULE or in the
rule "default". It is added if there is none. With RULE, --mode is that rule's
own; without, it is the policy's.`,
		Example: `  xdplimit set --rate 500/s
  xdplimit set dns --per subnet --rate 2k/s
  xdplimit set --capacity 100k/s --confirm-within 60s
  xdplimit set --per capacity --remove`,
		Args:              takes(0, 1),
		ValidArgsFunction: completeRules,
	}
	var e policy.Edit
	limitFlags(cmd, &e)
	parsedVar(cmd.Flags(), &e.Per, policy.ParsePer, "per", "pick the limit per `SCOPE`: "+choices(policy.Pers()))
	completeWords(cmd, "per", policy.Pers()...)
	cmd.Flags().BoolVar(&e.Remove, "remove", false, "remove the limit or, with --capacity auto, the automatic capacity")
	parsedVar(cmd.Flags(), &e.SignaturesOff, parseSignatures, "signatures", "`HOW` the agent looks for floods' signatures: auto or off")
	completeWords(cmd, "signatures", policy.Auto, "off")
	c := changeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if e.IsZero() {
			return policy.Invalidf("there is nothing to set: give --rate, --capacity, --mode or another flag of \"xdplimit set --help\"")
		}
		if len(args) > 0 {
			e.Rule = args[0]
		}
		outcome, err := c.edit(func(p *policy.Policy) error { return p.Set(e) })
		if err == nil && e.Rule == "" && e.Mode != "" {
			noteOwnModes(cmd, outcome.After)
		}
		return err
	}
	return cmd
}

func parseSignatures(text string) (*bool, error) {
	off, err := policy.ParseSignatures(text)
	return &off, err
}

func noteOwnModes(cmd *cobra.Command, p *policy.Policy) {
	for _, rule := range p.Rules {
		if p.ModeOf(&rule) != p.Mode {
			say(cmd, "Rule %s keeps its own mode, %s: \"xdplimit set %[1]s --mode %[3]s\" changes that.",
				rule.Name, rule.Mode, p.Mode)
		}
	}
}

func completeRules(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	_ = withLimiter(cmd, func(l *control.Limiter) error { // on an error there is nothing to offer
		p, err := l.Policy()
		for i := 0; err == nil && i < len(p.Rules); i++ {
			names = append(names, p.Rules[i].Name)
		}
		return err
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}
