package metrics

import (
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

func (s scrape) pressure(status *control.Status) {
	s.put(tableFull, float64(status.SharedBuckets))
	s.put(newcomers, float64(status.Newcomers))
	s.put(automaticBans, float64(status.AutomaticBans))
	s.flag(capacityAuto, status.Policy.AutoCapacity)

	// Capacity's series is there even with no capacity, so that the family never goes missing.
	s.overload(status, "", policy.PerHost)
	s.rates("", status.Policy.Capacity)
	for _, rule := range status.Policy.Rules {
		s.rates(rule.Name, rule.Limits)
		for _, per := range policy.Pers() {
			if slices.ContainsFunc(rule.Limits, func(l policy.Limit) bool { return l.Per == per && maps.CanOverload(l) }) {
				s.overload(status, rule.Name, per)
			}
		}
	}
}

func (s scrape) overload(status *control.Status, rule string, per policy.Per) {
	refusing := slices.ContainsFunc(status.Overloaded, func(id policy.LimitID) bool { return id.Rule == rule && id.Per == per })
	s.flag(overload, refusing, rule, string(per))
}

func (s scrape) rates(rule string, limits []policy.Limit) {
	lowest := map[policy.LimitID]float64{}
	for _, limit := range limits {
		id := policy.LimitID{Per: limit.Per, Unit: limit.Rate.Unit}
		if rate, seen := lowest[id]; !seen || limit.Rate.PerSecond() < rate {
			lowest[id] = limit.Rate.PerSecond()
		}
	}
	for id, rate := range lowest {
		s.put(limitRate, rate, rule, string(id.Per), string(id.Unit))
	}
}
