package worlds

import (
	"math"
	"time"
)

var (
	pagePackets = span{20, 90}
	pagePace    = span{40, 150}
)

// A handshake is tried at 0, 1 and 3 s, by QUIC and TCP alike.
const handshakeTries, handshakePatience = 3, 3 * time.Second

// load sends the requests and acknowledgements of one page.
func (c *client) load(s *session, wait time.Duration, packets int) {
	rate := pagePace.draw(c.dice)
	c.repeat(wait, func() time.Duration {
		c.note(s, c.say(quicShape))
		if packets--; packets == 0 {
			return stop
		}
		return c.dice.gap(rate)
	})
}

// visit loads a page after a handshake. If that fails, the whole page counts as lost.
func (c *client) visit() {
	s, packets, tries := c.newSession(), int(pagePackets.draw(c.dice)), 0
	c.repeat(0, func() time.Duration {
		served := c.say(initialShape)
		c.note(s, served)
		switch tries++; {
		case served:
			c.load(s, c.roundTrip, packets)
		case tries < handshakeTries:
			return c.dice.timer(time.Second << (tries - 1))
		default:
			for range packets {
				c.note(s, false)
			}
		}
		return stop
	})
}

// PageLoads are new visitors over QUIC, each of whom loads one page.
func PageLoads(s Service, load float64) Class {
	return Class{Name: "pages", Service: s, Load: load, pace: pagePace, shape: quicShape,
		keptAt: func(share float64) float64 { return share * (1 - math.Pow(1-share, handshakeTries)) },
		start: func(c *crowd) {
			c.arrivals(load/(pagePackets.mean()+1), func() { c.newClient().visit() })
		}}
}

// IdleVisitors keep a QUIC connection alive with a packet every five seconds, and now and then load a page.
func IdleVisitors(s Service, load float64) Class {
	const keepAlive, pageChance = 5.0, 0.2
	return Class{Name: "idlers", Service: s, Standing: Seen, Load: load, pace: pagePace, shape: quicShape,
		start: func(c *crowd) {
			for range int(load*keepAlive/(1+pageChance*pagePackets.mean())) + 1 {
				one, plans := c.newClient(), c.dice.fork()
				c.repeat(plans.seconds(0, keepAlive), func() time.Duration {
					if plans.chance(pageChance) {
						one.load(c.newSession(), 0, int(pagePackets.draw(plans)))
					} else {
						one.say(quicShape)
					}
					return plans.beat(1 / keepAlive)
				})
			}
		}}
}
