package worlds

import (
	"fmt"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/dns"
)

// Subdomains is a flood of random names under some zones. It comes through real resolvers, which ask
// for other zones too, so nothing about a sender tells the two apart.
type Subdomains struct {
	Size    float64 // in multiples of capacity
	Zones   int     // that the server has; a few get most queries
	Parents []string
	Flooded int     // how many more zones there are, which the flood is aimed at
	Share   float64 // theirs of the real queries
	Through float64 // the share of the resolvers that pass the flood on
}

// Resolvers returns the class that sends both. Its score is that of the queries for other zones.
func (s Subdomains) Resolvers(load float64) Class {
	return Class{Name: "other-zones", Service: DNS, Standing: Steady, Load: load, start: func(c *crowd) {
		var zones weights
		for n := range s.Zones {
			zones = zones.with(1 / float64(n+1))
		}
		for left, n := load, 1.0; left > 0; n++ {
			rate, one := max(load/5/n, 1), c.newClient()
			one.repeat(one.dice.gap(rate), func() time.Duration {
				s.askForReal(one, zones)
				return one.dice.gap(rate)
			})
			if flood := s.Size * float64(c.world.Capacity) * rate / load / s.Through; load-left < s.Through*load {
				one.repeat(c.world.Calm, func() time.Duration {
					one.query(fmt.Sprintf("%x.%s", one.dice.Uint32(), s.floodedZone(one.dice)), dns.A, &c.Flood)
					return one.dice.gap(flood)
				})
			}
			left -= rate
		}
	}}
}

func (s Subdomains) zone(n int) string {
	return fmt.Sprintf("zone%d.%s", n, s.Parents[n%len(s.Parents)])
}

func (s Subdomains) floodedZone(d dice) string { return s.zone(s.Zones + d.IntN(s.Flooded)) }

func (s Subdomains) askForReal(from *client, zones weights) {
	const aaaa, mx = 28, 15
	d := from.dice
	host, kind := pick(d, "", "www.", "www.", "mail.", "api.eu."), pick(d, dns.A, dns.A, aaaa, mx)
	if d.chance(s.Share) {
		from.query(host+s.floodedZone(d), kind, &from.Flood)
	} else if served := from.query(host+s.zone(zones.draw(d)), kind, from.score); from.isScored() {
		from.score.Kept.count(served)
	}
}

func (c *client) query(name string, kind dns.Type, s *Score) (served bool) {
	q := dns.Question{Type: kind}
	q.Name, _ = dns.ParseName(name) // those here are sound
	c.packet.sourcePort, c.packet.payload = clientPort(c.dice), q.Query(uint16(c.dice.Uint32()))
	c.packet.size = len(c.packet.payload)
	served, _ = c.send(&c.packet, s)
	return served
}
