package worlds

import (
	"strconv"
	"time"
)

// floodPackets bounds a generated flood, since each packet costs a system call.
const floodPackets = 200_000

// Generate returns the world of a seed.
func Generate(seed uint64) *World {
	d := newDice(seed, 0)
	w := &World{
		Name: strconv.FormatUint(seed, 10), Seed: seed, PerRule: d.chance(0.35), Roomy: seed%2 == 0,
		Buffer: seconds(pick(d, 0.1, 0.1, 0.1, 0.25, 1)),
		Calm:   time.Duration(20+d.IntN(21)) * time.Second, Length: time.Duration(8+d.IntN(8)) * time.Second,
	}
	services := drawServices(d)
	// Sessions send far more than resolvers do, so it takes a larger server to have enough of them.
	capacity := span{2000, 5000}
	if services[0] == DNS {
		capacity = span{500, 2500}
	}
	w.Capacity = int(capacity.draw(d)/100) * 100
	if d.chance(0.1) {
		w.addClients(d, services, pick(d, 0.7, 0.85, 0.95, 0.95))
		w.fitCapacity()
	} else {
		w.addClients(d, services, d.between(0.25, 0.65))
		w.Flood = w.drawFlood(d, services)
		if d.chance(0.08) {
			w.Calm, w.Late, w.Flood.WarmUp = 10*time.Second, 2*time.Second, WarmUp{}
			w.Length += w.Late
		}
	}
	w.Clock = w.drawClock(d)
	return w
}

// drawServices puts the busiest first.
func drawServices(d dice) []Service {
	services := []Service{pick(d, DNS, DNS, DNS, Game, Game, Voice, QUIC, QUIC, Web, Web)}
	others, count := []Service{DNS, Game, Voice, QUIC, Web}, pick(d, 1, 2, 2, 3)
	for _, i := range d.Perm(len(others)) {
		if len(services) < count && others[i] != services[0] {
			services = append(services, others[i])
		}
	}
	return services
}

func (w *World) addClients(d dice, services []Service, load float64) {
	const minorShare = 0.2
	total := load * float64(w.Capacity)
	for i, s := range services {
		share := minorShare
		if i == 0 {
			share = 1 - minorShare*float64(len(services)-1)
		}
		w.Classes = append(w.Classes, drawClasses(d, s, share*total)...)
	}
	for _, c := range w.Classes {
		w.Length = max(w.Length, (c.patience + 4*time.Second).Truncate(time.Second))
	}
}

func drawClasses(d dice, s Service, load float64) []Class {
	switch s {
	case DNS:
		stubs := Stubs(s, 0.15*load, time.Second, 3)
		if d.chance(0.5) {
			stubs = Stubs(s, 0.15*load, seconds(pick(d, 5.0, 6, 10)), 2)
		}
		return []Class{Resolvers(s, 0.5*load), CGNAT(s, 0.1*load), Pool(s, 0.15*load), RareResolvers(s, 0.1*load), stubs}
	case Game:
		if d.chance(0.4) {
			return []Class{Players(s, 0.4*load), Tripling(s, 0.2*load), NewPlayers(s, 0.25*load), SharedPlayers(s, 0.15*load)}
		}
		return []Class{Players(s, 0.45*load), Tripling(s, 0.25*load), NewPlayers(s, 0.3*load)}
	case Voice:
		talkers := Players(s, 0.55*load)
		talkers.Name, talkers.pace, talkers.shape = "talkers", callPace, voiceShape
		return []Class{talkers, Calls(s, 0.45*load)}
	case QUIC:
		return []Class{IdleVisitors(s, 0.45*load), PageLoads(s, 0.55*load)}
	}
	return []Class{Downloads(s, 0.7*load), Visitors(s, 0.3*load)}
}

// fitCapacity raises the capacity of a world with no flood until its clients use at most 95% of it,
// and their own bursts never queue for more than a quarter of a second. Beyond that they would be an overload.
func (w *World) fitCapacity() {
	const longestQueue = 250 * time.Millisecond
	w.Buffer = time.Hour
	sent := 0
	for _, score := range w.Play(nil).Classes {
		sent += score.Packets.All
	}
	w.Capacity = max(w.Capacity, int(float64(sent)/w.Length.Seconds()/0.95)+1)
	for w.Play(nil).Backlog > longestQueue {
		w.Capacity += w.Capacity / 50
	}
	w.Buffer = time.Second
}

func (w *World) drawFlood(d dice, services []Service) *Flood {
	f := &Flood{Service: services[0], Lookalike: d.chance(0.7), Timing: pick(d, Step, Step, Step, Ramp, Pulses), From: drawOrigin(d)}
	if d.chance(0.15) {
		f.Service = pick(d, services...)
	} else if !w.PerRule && d.chance(0.08) {
		f.Service = pick(d, Unused, Service{TCP: true, Port: 80})
	}
	f.ACK = f.Service.TCP && d.chance(0.3)
	f.Size = span{1, min(50, floodPackets/w.Length.Seconds()/float64(w.Capacity))}.draw(d)
	if d.chance(0.35) {
		f.Again = seconds(pick(d, 0, 0, 0, 0.01, 0.3, 1))
		return f
	}
	rate := f.Size * float64(w.Capacity)
	each := pick(d, span{0.1, 2}, span{2, 15}, span{2, 15}, playerPace, span{100, 3000}).draw(d)
	if f.EveryRate = d.chance(0.15); f.EveryRate {
		each = everyRate.mean()
	}
	f.Bots, f.Paced = max(int(rate/each), 1), !f.EveryRate && d.chance(0.5)
	if room := f.From.Prefixes << max(32-f.From.Bits, 0); f.From.Prefixes > 0 && !f.From.IPv6 {
		f.Bots = min(f.Bots, room/2) // so that few share an address
	}
	if d.chance(0.35) {
		f.WarmUp = w.drawWarmUp(d, f, services)
	}
	return f
}

func drawOrigin(d dice) Origin {
	return pick(d, Origin{}, Origin{}, Origin{}, Origin{IPv6: true},
		Origin{AmongClients: true}, Origin{AmongClients: true}, Origin{AmongClients: true}, Origin{AmongClients: true},
		Origin{Prefixes: 1, Bits: 16}, Origin{Prefixes: 4, Bits: 24}, Origin{Prefixes: 30, Bits: 24},
		pick(d, Origin{IPv6: true, Prefixes: 1, Bits: 32}, Origin{IPv6: true, Prefixes: 4, Bits: 48}))
}

// drawWarmUp keeps within the room that the clients leave, unless no shared bucket covers the port.
func (w *World) drawWarmUp(d dice, f *Flood, services []Service) WarmUp {
	up := WarmUp{Service: pick(d, f.Service, f.Service, pick(d, services...), Unused), Length: d.seconds(10, w.Calm.Seconds())}
	load := d.between(0.05, 0.2)
	if up.Service == Unused && w.PerRule {
		load = min(f.Size, floodPackets/2/up.Length.Seconds()/float64(w.Capacity))
	}
	up.Rate = load * float64(w.Capacity) / float64(f.Bots)
	return up
}

// drawClock gives the host an uptime of up to 100 days. In some worlds a wrap comes just before the flood, or in it.
func (w *World) drawClock(d dice) time.Duration {
	if d.chance(0.7) {
		return d.seconds(60, 100*24*60*60)
	}
	return pick(d, wraps...).period*time.Duration(1+d.IntN(100)) - w.Calm - d.seconds(-5, w.Length.Seconds())
}
