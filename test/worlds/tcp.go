package worlds

import (
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// promptly is the longest that a visitor should wait for a connection.
const promptly = 1500 * time.Millisecond

// dial is one attempt to connect.
type dial struct {
	*client
	syn packet
	// strict is a firewall like pf or Open vSwitch. It takes a cookie for the server's own answer, and
	// drops the real SYN-ACK until a reset clears its state. That reset must have the SYN's own number.
	strict, stuck bool
	began         time.Duration
	tries         int
	ended         bool
	then          func(opened bool, waited time.Duration)
}

// connect opens a connection from a new port, as Linux does.
func (c *client) connect(strict bool, then func(opened bool, waited time.Duration)) {
	c.packet.sourcePort, c.packet.seq = clientPort(c.dice), c.dice.Uint32()
	d := &dial{client: c, syn: c.packet, strict: strict, began: c.now, then: then}
	d.syn.flags, d.syn.size, d.syn.ack = frame.SYN, 0, 0
	c.packet.flags, c.packet.seq, c.packet.ack = frame.ACK, c.packet.seq+1, c.dice.Uint32()
	d.try()
}

func (d *dial) try() {
	if d.ended {
		return
	}
	d.tries++
	tries := d.tries
	served, answer := d.send(&d.syn, d.score)
	if served && !d.stuck {
		d.end(true)
		return
	}
	if answer != nil {
		d.answerCookie(answer)
	}
	if d.now-d.began >= handshakePatience {
		d.end(false)
		return
	}
	d.after(d.dice.timer((d.now - d.began + time.Second).Truncate(time.Second)), func() {
		if d.tries == tries {
			d.try()
		}
	})
}

// answerCookie sends a reset. Linux then repeats its SYN within a few ticks, but only if it has not done so yet.
func (d *dial) answerCookie(cookie []byte) {
	const ticks = 10 * time.Millisecond
	reset, ok := resetFor(&d.syn, cookie)
	if d.stuck = d.strict && reset.seq != d.syn.seq; d.stuck || !ok {
		return
	}
	d.after(d.roundTrip, func() {
		d.deliver(&reset, nil)
		if d.tries == 1 {
			d.after(ticks, d.try)
		}
	})
}

func (d *dial) end(opened bool) {
	d.ended = true
	d.then(opened, d.now-d.began)
}

// download sends a request, and then acknowledges data at a rate until a time.
func (c *client) download(rate float64, until time.Duration) {
	const twoSegments = 2 * 1448
	s, next := c.newSession(), []shape{emptyShape, requestShape}
	if c.limiter == nil && c.world.Late > 0 {
		c.onAttach = append(c.onAttach, func() { c.adopt(until) })
	}
	c.repeat(c.roundTrip, func() time.Duration {
		if len(next) > 0 {
			c.note(s, c.say(next[0]))
			c.packet.seq, next = c.packet.seq+uint32(c.packet.size), next[1:]
		} else {
			c.packet.ack += twoSegments
			c.note(s, c.say(emptyShape))
		}
		if c.now >= until {
			return stop
		}
		return c.dice.beat(rate)
	})
}

// adopt stands in for "attach", which notes the connections that are open. A sandbox learns of one only by its handshake.
func (c *client) adopt(until time.Duration) {
	if p := c.packet; c.now < until {
		p.size, p.flags = 0, frame.SYN
		c.judge(&p)
		p.flags = frame.ACK
		c.judge(&p)
	}
}

// Downloads connect at the world's start, and go on to its end.
func Downloads(s Service, load float64) Class {
	return Class{Name: "downloads", Service: s, Standing: Open, Load: load, pace: span{20, 300},
		start: func(c *crowd) {
			c.populate(func(rate float64) {
				one := c.newClient()
				c.after(c.dice.seconds(0, 2), func() { one.connectAndDownload(rate) })
			})
		}}
}

func (c *client) connectAndDownload(rate float64) {
	c.connect(false, func(opened bool, _ time.Duration) {
		if opened {
			c.download(rate, c.world.end())
		}
	})
}

// open connects and scores the attempt. If it succeeds, the client fetches something small.
func (c *client) open(strict bool, rate float64, length time.Duration) {
	scored := c.fitsFlood()
	c.connect(strict, func(opened bool, waited time.Duration) {
		if scored {
			c.score.Kept.count(opened)
			s := c.newSession()
			s.count(opened)
			s.spoilt = waited > promptly
		}
		if opened {
			c.crowd = c.established()
			c.download(rate, c.now+length)
		}
	})
}

// established returns the crowd in which the packets of an open connection are scored: that of Downloads.
func (c *crowd) established() *crowd {
	for i := range c.world.Classes {
		if class := &c.world.Classes[i]; class.Standing == Open {
			return &crowd{c.game, class, &c.Classes[i], c.dice}
		}
	}
	panic("a world with TCP visitors needs Downloads, if only with no load")
}

// Visitors each open one connection, and fetch a little. The score is the connections that open.
func Visitors(s Service, load float64) Class { return visitors("visitors", s, load, false) }

// FirewalledVisitors are Visitors behind a firewall that a cookie can confuse.
func FirewalledVisitors(s Service, load float64) Class { return visitors("firewalled", s, load, true) }

func visitors(name string, s Service, load float64, strict bool) Class {
	const rate, length, packets = 40, 200 * time.Millisecond, 8
	return Class{Name: name, Service: s, Load: load, pace: span{0.5, 1}, patience: handshakePatience + time.Second,
		start: func(c *crowd) {
			c.arrivals(load/packets, func() { c.newClient().open(strict, rate, length) })
		}}
}

// Regulars each download at a rate from a time on. Later in the flood they, or with
// neighbours others in their IPv6 /48, open further connections, which are the score.
func Regulars(s Service, count int, rate float64, from time.Duration, neighbours bool) Class {
	const connections = 10 // a second, in all
	return Class{Name: "regulars", Service: s, Standing: Seen, Load: float64(count) * rate, pace: span{rate, rate},
		patience: handshakePatience + time.Second,
		start: func(c *crowd) {
			for range count {
				home := ipv6(uint64(pick(c.dice, c.internet.providers6...))<<32|c.dice.Uint64N(1<<28), 1)
				c.after(from, func() { c.established().clientAt(home).connectAndDownload(rate) })
				c.after(max(from+2*time.Second, c.world.Calm), func() {
					c.arrivals(connections/float64(count), func() {
						source := home
						if neighbours && c.dice.chance(0.5) {
							source = neighbour(c.dice, home)
						}
						c.clientAt(source).open(false, rate, 0)
					})
				})
			}
		}}
}
