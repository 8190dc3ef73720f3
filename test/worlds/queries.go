package worlds

import (
	"fmt"
	"time"
)

const resolverRetry, resolverTries = 800 * time.Millisecond, 3

// ask sends a query until it is answered, each time from the client that sender returns.
func (c *crowd) ask(sender func() *client, retry time.Duration, tries int) {
	scored := c.fitsFlood()
	if from := sender(); !c.try(from) {
		c.askAgain(sender, from.dice.timer(retry), tries-1, scored)
	} else if scored && c.class.Standing != Steady {
		c.score.Kept.count(true)
	}
}

func (c *crowd) askAgain(sender func() *client, retry time.Duration, tries int, scored bool) {
	c.repeat(retry, func() time.Duration {
		answered := c.try(sender())
		if tries--; !answered && tries > 0 {
			return retry
		}
		if scored && c.class.Standing != Steady {
			c.score.Kept.count(answered)
		}
		return stop
	})
}

// try scores each packet of a steady class, which should need no retry.
func (c *crowd) try(from *client) (answered bool) {
	from.packet.sourcePort = clientPort(from.dice)
	answered = from.say(queryShape)
	if c.class.Standing == Steady && c.isScored() {
		c.score.Kept.count(answered)
	}
	return answered
}

// resolve asks at random times.
func (c *crowd) resolve(rate float64, sender func() *client) {
	d := c.dice.fork()
	c.repeat(d.gap(rate), func() time.Duration {
		c.ask(sender, resolverRetry, resolverTries)
		return d.gap(rate)
	})
}

// Resolvers ask at steady rates, a few of them far more often than most.
func Resolvers(s Service, load float64) Class {
	return Class{Name: "resolvers", Service: s, Standing: Steady, Load: load, pace: span{1, max(load/5, 2)}, shape: queryShape,
		start: func(c *crowd) {
			for left, n := load, 1.0; left > 0; n++ {
				rate, one := max(c.class.pace.most/n, 1), c.newClient()
				c.resolve(rate, func() *client { return one })
				left -= rate
			}
		}}
}

// RareResolvers are the long tail: each asks about once a minute, so calm has shown only some of them.
func RareResolvers(s Service, load float64) Class {
	return Class{Name: "rare", Service: s, Load: load, pace: span{1, 1.25}, shape: queryShape, patience: 2 * resolverRetry,
		start: func(c *crowd) {
			for range int(load * 60) {
				one := c.newClient()
				c.resolve(1.0/60, func() *client { return one })
			}
		}}
}

// Stubs each come once, with one query.
func Stubs(s Service, load float64, retry time.Duration, tries int) Class {
	pace := 1 / retry.Seconds()
	return Class{Name: fmt.Sprint("stubs-", retry), Service: s, Load: load, pace: span{pace, pace}, shape: queryShape,
		patience: retry * time.Duration(tries-1),
		start: func(c *crowd) {
			c.arrivals(load, func() {
				one := c.newClient()
				c.ask(func() *client { return one }, retry, tries)
			})
		}}
}

// Pool is a public resolver, which sends each try from any of its addresses in four prefixes.
func Pool(s Service, load float64) Class {
	const prefixes, each = 4, 100
	pace := load / (prefixes * each)
	return Class{Name: "pool", Service: s, Standing: Seen, Load: load, pace: span{pace, pace}, shape: queryShape, patience: 2 * resolverRetry,
		start: func(c *crowd) {
			var members []*client
			for range prefixes {
				site := c.newClient()
				for range each {
					member := c.clientAt(neighbour(c.dice, site.packet.source))
					member.packet.ttl = site.packet.ttl
					members = append(members, member)
				}
			}
			d := c.dice.fork()
			c.resolve(load, func() *client { return pick(d, members...) })
		}}
}

// CGNAT is many stubs behind four addresses of one prefix.
func CGNAT(s Service, load float64) Class {
	const addresses, systems = 4, 16
	return Class{Name: "cgnat", Service: s, Standing: Steady, Load: load, pace: span{load / addresses, load / addresses}, shape: queryShape,
		start: func(c *crowd) {
			prefix := ipv4(c.internet.providers4[0] | c.dice.Uint32N(1<<16))
			for range addresses {
				address := neighbour(c.dice, prefix)
				for range systems {
					one := c.clientAt(address)
					c.resolve(load/addresses/systems, func() *client { return one })
				}
			}
		}}
}
