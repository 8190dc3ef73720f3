package main

import (
	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupObserve, newStatusCommand) }

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show interfaces, limits and counters",
		Long: `Show the interfaces with their XDP mode, where the policy came from, its limits,
what each rule passed and dropped, and anything that needs attention.`,
		Args: takes(0, 0),
	}
	showStatus(cmd)
	return cmd
}

// statusReport is all that status prints.
type statusReport struct {
	*control.Status
	Limits []limitReport     `json:"limits"`
	Bans   control.BanCounts `json:"bans"`
	Advice []string          `json:"advice"`
}

type limitReport struct {
	policy.LimitID
	Algorithm policy.Algorithm `json:"algorithm"`
	Rate      string           `json:"rate"`
	PerSecond float64          `json:"per_second"`
	Burst     uint64           `json:"burst,omitempty"`
}

// showStatus makes a command print the status, as the bare command does too.
func showStatus(cmd *cobra.Command) {
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withLimiter(cmd, func(l *control.Limiter) error {
			report, err := readStatus(l)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, report)
			}
			(&statusPage{report, cmd.OutOrStdout(), paletteFor(cmd.OutOrStdout())}).print()
			return nil
		})
	}
}

func readStatus(l *control.Limiter) (*statusReport, error) {
	status, err := l.Status()
	if err != nil {
		return nil, err
	}
	r := &statusReport{Status: status, Limits: []limitReport{}, Advice: advise(status)}
	r.addLimits("", status.Policy.Capacity)
	for _, rule := range status.Policy.Rules {
		r.addLimits(rule.Name, rule.Limits)
	}
	r.Bans, err = l.CountBans()
	return r, err
}

func (r *statusReport) addLimits(rule string, limits []policy.Limit) {
	for i, id := range policy.LimitIDs(rule, limits) {
		l := &limits[i]
		report := limitReport{LimitID: id, Algorithm: l.Algorithm, Rate: l.Rate.String(), PerSecond: l.Rate.PerSecond()}
		if l.Algorithm == policy.TokenBucket {
			report.Burst = l.EffectiveBurst()
		}
		r.Limits = append(r.Limits, report)
	}
}
