package page

import (
	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/capacity"
	"github.com/xdplimit/xdplimit/internal/observe/clients"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/policy"
)

// StatusReport is all that status prints.
type StatusReport struct {
	*control.Status
	Clients impact.Report     `json:"clients"`
	Limits  []LimitReport     `json:"limits"`
	Bans    control.BanCounts `json:"bans"`
	traffic.Flood
	Advice []string `json:"advice"`

	// AutoCapacity is nil unless an agent is at work on "capacity: auto".
	AutoCapacity *capacity.Report `json:"auto_capacity,omitempty"`
}

// LimitReport is a limit with its rate and burst worked out.
type LimitReport struct {
	policy.LimitID
	Algorithm policy.Algorithm `json:"algorithm"`
	Rate      string           `json:"rate"`
	PerSecond float64          `json:"per_second"`
	Burst     uint64           `json:"burst,omitempty"`
}

// ReadStatus gathers a report.
func ReadStatus(l *control.Limiter) (*StatusReport, error) {
	status, err := l.Status()
	if err != nil {
		return nil, err
	}
	r := &StatusReport{Status: status, Limits: []LimitReport{}}
	model := new(clients.Model)
	if len(status.Signatures) > 0 { // it is too large to read for nothing
		model = clients.Read(l)
	}
	r.Flood = traffic.FloodOf(status.Signatures, model)
	r.Advice = append(adviseOnSaved(l.Plumbing().Saved()), advise(status, l.Plumbing().StaleFeeds(status.Policy))...)
	r.AutoCapacity = capacity.LiveReport(l, status)
	r.addLimits("", status.Policy.Capacity)
	for _, rule := range status.Policy.Rules {
		r.addLimits(rule.Name, rule.Limits)
	}
	if r.Clients, err = readImpact(l, status); err != nil {
		return nil, err
	}
	r.completeImpact()
	r.Bans, err = l.CountBans()
	return r, err
}

func (r *StatusReport) addLimits(rule string, limits []policy.Limit) {
	for i, id := range policy.LimitIDs(rule, limits) {
		l := &limits[i]
		report := LimitReport{LimitID: id, Algorithm: l.Algorithm, Rate: l.Rate.String(), PerSecond: l.Rate.PerSecond()}
		if l.Algorithm == policy.TokenBucket {
			report.Burst = l.EffectiveBurst()
		}
		r.Limits = append(r.Limits, report)
	}
}
