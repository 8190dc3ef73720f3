package incident

import (
	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/dns"
)

// Asked is a domain or a type, with the DNS queries for it.
type Asked struct {
	Name    string `json:"name"`
	Packets uint64 `json:"packets"`
}

// askedIn names a domain or a type only if it has a fair part of the samples.
func askedIn(samples []control.Sample, scale float64) (domains, types []Asked) {
	const mostNamed = 50
	byDomain, byType := map[dns.Name]int{}, map[dns.Type]int{}
	for i := range samples {
		if q, sound := samples[i].Question(); sound {
			byDomain[q.Name.Domain()] += samples[i].Weight
			byType[q.Type] += samples[i].Weight
		}
	}
	least := weightOf(samples) / mostNamed
	return askedMost(byDomain, least, scale), askedMost(byType, least, scale)
}

func askedMost[K interface {
	comparable
	String() string
}](weights map[K]int, least int, scale float64) (asked []Asked) {
	for key, weight := range weights {
		if weight >= least {
			asked = append(asked, Asked{key.String(), uint64(float64(weight) * scale)})
		}
	}
	return mergeAsked(nil, asked)
}

func mergeAsked(list, more []Asked) []Asked {
	list = merge(list, more, func(a Asked) string { return a.Name }, func(a *Asked, more Asked) { a.Packets += more.Packets })
	return heaviest(list, func(a Asked) uint64 { return a.Packets })
}
