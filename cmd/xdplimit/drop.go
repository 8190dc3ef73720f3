package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/clients"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupBlock, newDropCommand) }

func newDropCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drop CONDITIONS...",
		Short: "Drop the packets that meet some conditions, ahead of every rule",
		Long: `Put a drop rule first in the live policy. Its conditions are flags, named as the
keys of a rule are, and a packet must meet them all. Allowed sources and replies
still pass. With --for, the rule ends by itself, with no process running.

It says what percentage of known clients' traffic the rule matches. To learn that
first, add --dry-run.`,
		Example: `  xdplimit drop --protocol udp --source-ports 123,1900 --for 1h
  xdplimit drop --protocol udp --ports 27015 --payload ffffffff54 --name queries
  xdplimit drop --remove queries`,
		Args:              noArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	d := dropFlags(cmd)
	c := changeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := d.check(); err != nil {
			return err
		}
		harm := d.harm(cmd) // first, since the packets that a rule drops get no rank
		outcome, err := c.edit(d.edit)
		if err == nil && harm != "" {
			say(cmd, "%s", harm)
		}
		if sets := d.rule.TCPFlags; err == nil && len(sets) > 1 && slices.Contains(sets, policy.FlagACK) {
			say(cmd, "Warning: this drops every bare ACK, since a comma means \"or\". For flags that are set together, write syn+ack.")
		}
		if err == nil && d.remove == "" && outcome.Changed && !c.DryRun {
			say(cmd, "To remove it, run \"xdplimit drop --remove %s\".", d.rule.Name)
		}
		return err
	}
	return cmd
}

func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return policy.Invalidf("%q is not a flag: write conditions like --from 192.0.2.0/24 --ports 53,123 --syn=false", args[0])
	}
	return nil
}

// dropRequest is what the flags of drop say.
type dropRequest struct {
	rule   policy.Rule
	length time.Duration
	remove string
}

func dropFlags(cmd *cobra.Command) *dropRequest {
	d, flags := &dropRequest{}, cmd.Flags()
	flags.SortFlags = false
	for _, flag := range d.rule.Flags() {
		conditionFlag(flags, flag)
	}
	durationVar(flags, &d.length, "for", "end the rule after `TIME`, such as 10m (default never)")
	flags.StringVar(&d.rule.Name, "name", "", "call the rule `NAME` (default drop-1, drop-2 and so on)")
	parsedVar(flags, &d.rule.Mode, policy.ParseMode, "mode", "give the rule its own `MODE`: observe only counts what it would drop")
	flags.StringVar(&d.remove, "remove", "", "remove the drop rule `NAME`")
	acceptSpellings(flags)
	completeWords(cmd, "mode", "enforce", "observe")
	_ = cmd.RegisterFlagCompletionFunc("remove", completeRules) // the flag exists
	return d
}

func conditionFlag(flags *pflag.FlagSet, flag policy.Flag) {
	if flag.IsSwitch {
		flags.BoolFunc(flag.Name, flag.Usage, flag.Set)
	} else {
		// Errors show lists as a file has them, in brackets.
		flags.Func(flag.Name, flag.Usage, func(text string) error { return flag.Set(strings.Trim(text, "[]")) })
	}
}

// acceptSpellings lets the flags so far be written with underscores, as keys are, in singular or plural, and as nftables has ports.
func acceptSpellings(flags *pflag.FlagSet) {
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, written string) pflag.NormalizedName {
		stem := strings.TrimSuffix(strings.NewReplacer("_", "-", "sport", "source-port", "dport", "port").Replace(written), "s")
		if i := slices.IndexFunc(names, func(name string) bool { return strings.TrimSuffix(name, "s") == stem }); i >= 0 {
			written = names[i]
		}
		return pflag.NormalizedName(written)
	})
}

func (d *dropRequest) check() error {
	switch adds := !d.rule.MatchesEverything(); {
	case d.remove != "" && (adds || d.length != 0 || d.rule.Name != "" || d.rule.Mode != ""):
		return policy.Invalidf("--remove takes only the rule's name: leave out the other flags")
	case d.remove == "" && !adds:
		return policy.Invalidf("that would drop everything: give some conditions, as in --protocol udp --source-ports 123")
	}
	return d.rule.Validate()
}

// harm says what a new rule would do to real clients. Being unable to tell never stops it.
func (d *dropRequest) harm(cmd *cobra.Command) string {
	if d.remove != "" {
		return ""
	}
	var model *clients.Model
	err := withLimiter(cmd, func(l *control.Limiter) (err error) {
		model, err = clients.Find(cmd.Context(), l)
		return err
	})
	if err != nil {
		return "What this matches of known clients' traffic is not known: " + err.Error() + "."
	}
	return page.Harm(model.Harm(&d.rule.Conditions))
}

func (d *dropRequest) edit(p *policy.Policy) (err error) {
	if d.remove != "" {
		return p.RemoveDrop(d.remove)
	}
	if d.length != 0 {
		d.rule.Until = time.Now().Add(d.length + time.Second - 1).Truncate(time.Second).UTC()
	}
	d.rule.Name, err = p.AddDrop(d.rule)
	return err
}
