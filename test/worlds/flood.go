package worlds

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// Flood is an attack. It takes no notice of what becomes of its packets.
type Flood struct {
	Service Service
	ACK     bool    // to TCP it sends ACKs, not SYNs
	Size    float64 // at its peak, in multiples of capacity
	Timing  Timing

	Bots      int           // how many real sources it has; with none, each packet's is forged
	EveryRate bool          // the bots' rates are spread over everyRate, and not equal
	Paced     bool          // the bots send at even gaps, and not at random
	Again     time.Duration // if not zero, each forged packet is sent again after this time

	From      Origin
	Lookalike bool // its payloads and TTLs are drawn as the service's clients' are, and its bots answer cookies

	WarmUp WarmUp
}

// Timing is how a flood's size changes.
type Timing string

// The timings.
const (
	Step   Timing = ""
	Ramp   Timing = "ramp"   // from nothing to its peak in half its length
	Pulses Timing = "pulses" // on for 1.5 s in every 4
)

// Origin is where a flood's sources are. The zero value is anywhere in IPv4.
type Origin struct {
	AmongClients   bool // drawn as the clients' are
	IPv6           bool
	Prefixes, Bits int // so many prefixes of this length, in which no client lives
}

// WarmUp is what bots send before the flood, to become known.
type WarmUp struct {
	Service Service
	Rate    float64 // of each
	Length  time.Duration
}

// everyRate is the spread of the rates of bots that have no one rate, before they are scaled to the flood's size.
var everyRate = span{0.5, 128}

// attack is a flood in one play.
type attack struct {
	*Flood
	*game
	dice, identity dice
	seed           uint64
	rates          weights // of the bots, with EveryRate
	shapes         []shape // of the clients that it copies
	loads          weights // of those
	junk           shape
	turn           int
	packet         packet
	repeats        []repeat // in order
}

// repeat is a forged source that is to send again.
type repeat struct {
	due    time.Duration
	source int
}

func (f *Flood) start(g *game, d dice) {
	size, first := pick(d, 0, 18, 64, 512, 1200, 1400), pick[uint8](d, 0, 0xff, 0x17)
	a := &attack{Flood: f, game: g, dice: d, identity: d.fork(), seed: d.Uint64(), junk: shape{size, size, first, first}}
	for _, c := range g.world.Classes {
		if c.Service == f.Service {
			a.shapes, a.loads = append(a.shapes, c.shape), a.loads.with(c.Load)
		}
	}
	for n := 0; f.EveryRate && n < f.Bots; n++ {
		a.rates = a.rates.with(everyRate.draw(d))
	}
	if f.WarmUp.Rate > 0 {
		g.repeat(max(g.world.Calm-f.WarmUp.Length, 0), a.warmUp)
	}
	g.repeat(g.world.Calm, a.flood)
}

func (a *attack) warmUp() time.Duration {
	if a.now >= a.world.Calm {
		return stop
	}
	a.turn++
	a.sendFrom(a.turn%a.Bots, a.WarmUp.Service)
	return a.dice.gap(a.WarmUp.Rate * float64(a.Bots))
}

func (a *attack) flood() time.Duration {
	rate := a.Size * float64(a.world.Capacity)
	if a.Again > 0 {
		rate /= 2
	}
	if a.isOn() {
		source := a.nextSource()
		a.sendFrom(source, a.Service)
		if a.Again > 0 {
			a.sendAgain(source)
		}
	}
	return a.dice.gap(rate)
}

// sendAgain keeps one event on the agenda, however many repeats wait.
func (a *attack) sendAgain(source int) {
	if a.repeats = append(a.repeats, repeat{a.now + a.Again, source}); len(a.repeats) > 1 {
		return
	}
	a.repeat(a.Again, func() time.Duration {
		a.sendFrom(a.repeats[0].source, a.Service)
		if a.repeats = a.repeats[1:]; len(a.repeats) == 0 {
			return stop
		}
		return a.repeats[0].due - a.now
	})
}

func (a *attack) isOn() bool {
	switch age := a.now - a.world.Calm; a.Timing {
	case Ramp:
		return a.dice.chance(2 * float64(age) / float64(a.world.Length))
	case Pulses:
		return age%(4*time.Second) < 1500*time.Millisecond
	}
	return true
}

func (a *attack) nextSource() int {
	a.turn++
	switch {
	case a.Bots == 0:
		return a.turn
	case a.EveryRate:
		return a.rates.draw(a.dice)
	case a.Paced:
		return a.turn % a.Bots
	}
	return a.dice.IntN(a.Bots)
}

// sendFrom works out the nth source from its number, so that a flood needs no table of them.
func (a *attack) sendFrom(n int, to Service) {
	who, p := a.identity, &a.packet
	who.reset(a.seed, uint64(n))
	*p = packet{source: a.address(who), service: to, sourcePort: clientPort(who), ttl: 243, seq: who.Uint32()}
	payload := a.junk
	if a.Lookalike || a.Bots > 0 {
		p.ttl = hopLimit(who)
	}
	if a.Lookalike && len(a.shapes) > 0 {
		payload = a.shapes[a.loads.draw(who)]
	}
	if a.Bots > 0 && (to.TCP || to == DNS) {
		p.sourcePort, p.seq = clientPort(a.dice), a.dice.Uint32()
	}
	if to.TCP {
		payload, p.flags = emptyShape, frame.SYN
		if a.ACK {
			p.flags, p.ack = frame.ACK, a.dice.Uint32()
		}
	}
	payload.fill(p, a.dice)
	if _, cookie := a.send(p, &a.Outcome.Flood); cookie != nil && a.answersCookies() {
		if reset, ok := resetFor(p, cookie); ok {
			a.deliver(&reset, nil)
		}
	}
}

func (f *Flood) answersCookies() bool { return f.Lookalike && f.Bots > 0 }

func (a *attack) address(d dice) netip.Addr {
	switch from := a.From; {
	case from.AmongClients:
		return a.internet.address(d)
	case from.Prefixes == 0 && from.IPv6:
		return ipv6(1<<61|d.Uint64()>>4, d.Uint64())
	case from.Prefixes == 0:
		return ipv4(unicast(d))
	}
	// The odd factor scatters the prefixes over the block.
	prefix := (a.seed + uint64(d.IntN(a.From.Prefixes))) * 0x9e3779b97f4a7c15
	if a.From.IPv6 {
		host := uint64(1)<<(64-a.From.Bits) - 1
		return ipv6(floodBlock6<<48|prefix>>16&^host|d.Uint64()&host, d.Uint64())
	}
	host := uint32(1)<<(32-a.From.Bits) - 1
	return ipv4(floodBlock4<<24 | uint32(prefix>>40)&^host | d.Uint32()&host)
}

// pace returns the packets a second of one source. It is zero if no source sends twice.
func (f *Flood) pace(capacity int) span {
	switch each := f.Size * float64(capacity) / float64(max(f.Bots, 1)); {
	case f.EveryRate:
		return span{everyRate.least * each / everyRate.mean(), everyRate.most * each / everyRate.mean()}
	case f.Bots > 0:
		return span{each, each}
	case f.Again > 0:
		return span{1 / f.Again.Seconds(), 1 / f.Again.Seconds()}
	}
	return span{}
}

func (f *Flood) describe(capacity int) string {
	text, pace := fmt.Sprintf("%.3gx %s ", f.Size, f.Service), f.pace(capacity)
	add := func(applies bool, format string, values ...any) {
		if applies {
			text += fmt.Sprintf(format, values...)
		}
	}
	add(f.Service.TCP && f.ACK, "ACK ")
	add(f.Service.TCP && !f.ACK, "SYN ")
	add(f.Lookalike, "lookalike ")
	add(f.Bots == 0, "forged")
	add(f.Again > 0, " twice in %s", f.Again)
	add(f.Bots > 0, "%d bots at %.3g", f.Bots, pace.least)
	add(f.EveryRate, "-%.3g", pace.most)
	add(f.Bots > 0, "/s")
	add(f.Paced, " paced")
	add(f.From.AmongClients, " among clients")
	add(f.From.IPv6, " IPv6")
	add(f.From.Prefixes > 0, " from %d /%d", f.From.Prefixes, f.From.Bits)
	add(f.WarmUp.Rate > 0, ", warmed at %.2g/s on %s", f.WarmUp.Rate, f.WarmUp.Service)
	add(f.Timing != Step, ", %s", f.Timing)
	return text
}
