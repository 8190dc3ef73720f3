package worlds

import (
	"cmp"
	"time"
)

// Named returns the worlds that once showed a fault or decided the design, each with the bars that it set.
func Named() []*World {
	var all []*World
	for _, group := range [][]*World{sessionWorlds(), queryWorlds(), connectionWorlds(), {busyWorld(), fullSizeWorld()}} {
		all = append(all, group...)
	}
	for i, w := range all {
		w.Seed, w.Buffer, w.Clock = uint64(1000+i), cmp.Or(w.Buffer, 100*time.Millisecond), cmp.Or(w.Clock, 1000*time.Hour)
	}
	return all
}

// whole is the bar of clients that should not notice a flood.
const whole = 0.99

func bar(least float64, classes ...string) Bar { return Bar{classes, least} }

// about is a bar a little under what a simpler ranking reached with other simulated clients.
func about(reached float64, classes ...string) Bar { return bar(reached-0.02, classes...) }

func (w *World) with(edit func(*World)) *World {
	edit(w)
	return w
}

// sessionWorlds have one port for everything, so that the flood differs only as their names say.
func sessionWorlds() []*World {
	world := func(name string, f Flood, bars ...Bar) *World {
		f.Service, f.Lookalike = QUIC, true
		return &World{Name: name, Capacity: 5000, Calm: 20 * time.Second, Length: 8 * time.Second, Flood: &f, Bars: bars, Classes: []Class{
			Players(QUIC, 1800), Tripling(QUIC, 450), IdleVisitors(QUIC, 250), NewPlayers(QUIC, 400), Calls(QUIC, 400), PageLoads(QUIC, 300),
		}}
	}
	newcomers := []string{"joiners", "calls", "pages"}
	return []*World{
		world("forged-50x", Flood{Size: 50}).with(func(w *World) { w.Length = 2 * time.Second }),
		world("waiting-bots", Flood{Size: 8, Bots: 1000, WarmUp: WarmUp{QUIC, 0.5, 20 * time.Second}}, about(0.998, newcomers...)),
		world("four-24s", Flood{Size: 3, From: Origin{Prefixes: 4, Bits: 24}}, about(1, newcomers...)),
		world("5000-bots", Flood{Size: 1, Bots: 5000}, about(0.86, newcomers...)),
		world("bots-like-players", Flood{Size: 3, Bots: 500, Paced: true}, about(0.55, newcomers...)),
		world("bots-at-every-rate", Flood{Size: 3, Bots: 650, EveryRate: true}, about(0.08, newcomers...)),
		world("tripling", Flood{Size: 3, Again: 300 * time.Millisecond}, about(1, "tripling")),
		world("idle-visitors", Flood{Size: 3, Bots: 50_000}, about(0.997, "idlers")),
		world("attached-late", Flood{Size: 3, Bots: 5000}, about(0.55, "players", "tripling", "idlers", "joiners", "calls", "pages")).
			with(func(w *World) { w.Calm, w.Late, w.Length = 10*time.Second, 2*time.Second, 10*time.Second }),
	}
}

func queryWorlds() []*World {
	world := func(name string, f Flood, bars ...Bar) *World {
		f.Service, f.Lookalike = DNS, true
		return &World{Name: name, Capacity: 1000, Calm: 30 * time.Second, Length: 10 * time.Second, Flood: &f, Bars: bars, Classes: []Class{
			Resolvers(DNS, 300), CGNAT(DNS, 50), Pool(DNS, 60), Stubs(DNS, 60, time.Second, 3),
		}}
	}
	retrying := func(retry time.Duration) func(*World) {
		return func(w *World) { w.Classes[3], w.Length = Stubs(DNS, 60, retry, 2), retry+5*time.Second }
	}
	const stubs = "stubs-1s"
	return []*World{
		world("stubs-one-16", Flood{Size: 10, From: Origin{Prefixes: 1, Bits: 16}}, about(1, stubs)),
		world("stubs-sent-twice", Flood{Size: 10, Again: 200 * time.Millisecond}, about(1, stubs)),
		world("pool", Flood{Size: 3, Bots: 500}, about(1, "pool")),
		world("unused-port", Flood{Size: 4, Bots: 200, Paced: true, WarmUp: WarmUp{Unused, 20, 35 * time.Second}}, bar(whole, "pool"), bar(whole, stubs)).
			with(func(w *World) { w.PerRule, w.Roomy, w.Calm = true, true, 35*time.Second }),
		world("wrap-46", Flood{Size: 5}, bar(whole, stubs)).
			with(func(w *World) { w.Length, w.Clock = 15*time.Second, 3*wraps[0].period-w.Calm-11*time.Second }),
		world("wrap-32", Flood{Size: 5}, bar(whole, stubs)).
			with(func(w *World) { w.Clock = 3*wraps[1].period - w.Calm - 4*time.Second }),
		world("retry-6s", Flood{Size: 5}, bar(whole, "stubs-6s")).with(retrying(6 * time.Second)),
		world("retry-10s", Flood{Size: 5}, bar(whole, "stubs-10s")).with(retrying(10 * time.Second)),
		// Addresses repeat by chance as often as in fullSizeWorld.
		world("chance-repeats", Flood{Size: 24.5, From: Origin{Prefixes: 1, Bits: 12}}, bar(whole, stubs)).
			with(func(w *World) { w.Capacity = 1250 }),
	}
}

func connectionWorlds() []*World {
	world := func(name string, capacity int, f Flood, classes ...Class) *World {
		f.Service, f.Lookalike = Web, true
		return &World{Name: name, Capacity: capacity, Calm: 20 * time.Second, Length: 10 * time.Second, Flood: &f,
			Classes: classes, Bars: []Bar{bar(whole, classes[len(classes)-1].Name)}}
	}
	const hour = 63 * time.Minute
	return []*World{
		world("second-connection", 5000, Flood{Size: 2}, Downloads(Web, 500), Regulars(Web, 1, 2000, 21*time.Second, true)).
			with(func(w *World) { w.Length = 12 * time.Second }),
		world("old-connection", 500, Flood{Size: 5, Bots: 2500}, Downloads(Web, 0), Regulars(Web, 10, 2, 0, false)).
			with(func(w *World) { w.Calm = hour }),
		world("firewalls", 2000, Flood{Size: 5}, Downloads(Web, 500), Visitors(Web, 200), FirewalledVisitors(Web, 200)).
			with(func(w *World) { w.Prompt = true }),
	}
}

// busyWorld has no flood, and about 95% load from its first second.
func busyWorld() *World {
	return &World{Name: "busy", Capacity: 4000, Buffer: time.Second, Calm: 20 * time.Second, Length: 15 * time.Second, Classes: []Class{
		Resolvers(DNS, 1000), Pool(DNS, 200), Stubs(DNS, 800, time.Second, 3), Players(Game, 1000), Downloads(Web, 500), Visitors(Web, 260),
	}}
}

// fullSizeWorld has 490k forged queries a second from one /8.
func fullSizeWorld() *World {
	return &World{Name: "one-8", Slow: true, Capacity: 20_000, Calm: 20 * time.Second, Length: 8 * time.Second,
		Classes: []Class{Resolvers(DNS, 6000), Stubs(DNS, 500, time.Second, 3)}, Bars: []Bar{bar(whole, "stubs-1s")},
		Flood: &Flood{Service: DNS, Size: 24.5, Lookalike: true, From: Origin{Prefixes: 1, Bits: 8}}}
}
