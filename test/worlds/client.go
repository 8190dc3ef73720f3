package worlds

import (
	"net/netip"
	"time"
)

// crowd is a class in one play.
type crowd struct {
	*game
	class *Class
	score *Score
	dice  dice
}

// client is one real sender.
type client struct {
	*crowd
	dice      dice
	packet    packet
	roundTrip time.Duration
}

func (c *crowd) newClient() *client { return c.clientAt(c.internet.address(c.dice)) }

func (c *crowd) clientAt(source netip.Addr) *client {
	d := c.dice.fork()
	return &client{c, d, packet{source: source, service: c.class.Service, sourcePort: clientPort(d), ttl: hopLimit(d)},
		seconds(span{0.008, 0.15}.draw(d))}
}

// arrivals calls arrive at random times, in calm and in the flood alike.
func (c *crowd) arrivals(rate float64, arrive func()) {
	c.repeat(c.dice.gap(rate), func() time.Duration {
		arrive()
		return c.dice.gap(rate)
	})
}

// populate adds clients, at rates within the class's pace, until they make up its load.
func (c *crowd) populate(add func(rate float64)) {
	for left := c.class.Load; left >= c.class.pace.least; {
		rate := min(c.class.pace.draw(c.dice), left)
		add(rate)
		left -= rate
	}
}

// fitsFlood reports whether all the tries of something that begins now would meet the flood.
func (c *crowd) fitsFlood() bool { return c.isScored() && c.now+c.class.patience < c.world.end() }

func (c *client) say(s shape) (served bool) {
	s.fill(&c.packet, c.dice)
	served, _ = c.send(&c.packet, c.score)
	return served
}

// session is the packets of one call, game, page load or connection.
type session struct {
	Share
	spoilt bool // by a long wait
}

func (c *crowd) newSession() *session {
	s := new(session)
	c.score.sessions = append(c.score.sessions, s)
	return s
}

// note counts a packet that a session needed.
func (c *crowd) note(s *session, served bool) {
	if c.isScored() {
		s.count(served)
		c.score.Kept.count(served)
	}
}

// countSessions takes a session to be usable if it lost at most 2% of its packets, or just one of several.
func (s *Score) countSessions() {
	for _, one := range s.sessions {
		if one.All > 0 {
			s.Usable.count(!one.spoilt && one.Good > 0 && one.All-one.Good <= max(1, one.All/50))
		}
	}
	s.sessions = nil
}
