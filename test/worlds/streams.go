package worlds

import "time"

var (
	playerPace = span{20, 64}
	callPace   = span{50, 50}
	// Short sessions give a short flood enough newcomers to score.
	sessionSeconds = span{4, 16}
)

// stream sends at a rate from a wait until a time. Its user gives up after five seconds
// with no answer, and what was still to be sent counts as lost.
func (c *client) stream(rate float64, wait, until time.Duration) {
	const patience = 5 * time.Second
	s, heard := c.newSession(), c.now+wait
	c.repeat(wait, func() time.Duration {
		if c.now >= until {
			return stop
		}
		served := c.now-heard < patience && c.say(c.class.shape)
		if served || !c.isScored() {
			heard = c.now
		}
		c.note(s, served)
		return c.dice.beat(rate)
	})
}

// Players play from the world's start to its end.
func Players(s Service, load float64) Class {
	return Class{Name: "players", Service: s, Standing: Steady, Load: load, pace: playerPace, shape: gameShape,
		start: func(c *crowd) {
			c.populate(func(rate float64) { c.newClient().stream(rate, c.dice.seconds(0, 1), c.world.end()) })
		}}
}

// Tripling players wait in a lobby, and triple their rate in the first half of the flood. They are scored from then on.
func Tripling(s Service, load float64) Class {
	return Class{Name: "tripling", Service: s, Standing: Seen, Load: load, pace: span{30, 64}, shape: gameShape,
		start: func(c *crowd) {
			c.populate(func(rate float64) {
				one, match := c.newClient(), c.world.Calm+c.dice.seconds(0, c.world.Length.Seconds()/2)
				c.repeat(c.dice.seconds(0, 1), func() time.Duration {
					if c.now >= match {
						one.stream(rate, 0, c.world.end())
						return stop
					}
					one.say(gameShape)
					return one.dice.beat(rate / 3)
				})
			})
		}}
}

// NewPlayers keep joining and leaving.
func NewPlayers(s Service, load float64) Class {
	return joining(Class{Name: "joiners", Service: s, Load: load, pace: playerPace, shape: gameShape}, (*crowd).newClient)
}

// Calls keep beginning and ending.
func Calls(s Service, load float64) Class {
	return joining(Class{Name: "calls", Service: s, Load: load, pace: callPace, shape: voiceShape}, (*crowd).newClient)
}

// SharedPlayers join and leave behind two addresses of a carrier's NAT, whose rates therefore wander.
func SharedPlayers(s Service, load float64) Class {
	pace := span{playerPace.least, max(load, playerPace.most)}
	class := joining(Class{Name: "nat-players", Service: s, Load: load, pace: playerPace, shape: gameShape}, func(c *crowd) *client {
		return c.clientAt(ipv4(c.internet.providers4[1] | 0x6410 + c.dice.Uint32N(2)))
	})
	class.pace = pace
	return class
}

func joining(class Class, newcomer func(*crowd) *client) Class {
	pace := class.pace
	class.start = func(c *crowd) {
		// Even gaps keep the load near its mean, which a handful of random arrivals would not.
		rate := class.Load / pace.mean() / sessionSeconds.mean()
		c.repeat(c.dice.seconds(0, 1/rate), func() time.Duration {
			newcomer(c).stream(pace.draw(c.dice), 0, c.now+seconds(sessionSeconds.draw(c.dice)))
			return c.dice.seconds(0.3/rate, 1.7/rate)
		})
	}
	return class
}
