// Package demo floods a throwaway server, and measures what gets through under several policies.
package demo

// act is one kind of flood, met in several ways.
type act struct {
	Title  string
	Flood  flood
	Scenes []scene
	Moral  string
}

// flood is what the flooder sends, which also decides what the clients do.
type flood int

// Datagrams meet one steady client, and SYNs meet visitors.
const (
	oneSource flood = iota
	forgedDatagrams
	forgedSYNs
)

// scene is one way to meet a flood.
type scene struct {
	Name   string
	Policy string // empty for no limiter
}

const (
	perSource = `rules: [{name: default, limits: [{per: source, rate: 1000/s, burst: 100}]}]`
	// A fixed window has no ranks, so it does what a firewall's cap does: first come, first served.
	plainCap = `rules: [{name: default, limits: [{per: rule, rate: 1000/s, algorithm: fixed-window}]}]`
	capacity = `capacity: [{rate: 1000/s}]`
)

// script is the whole demo.
var script = []act{
	{
		Title: "One address floods the server",
		Flood: oneSource,
		Scenes: []scene{
			{"no limiter", ""},
			{"--rate 1000/s --burst 100", perSource},
		},
		Moral: "Each source has a bucket of its own, so only the flooder runs dry.",
	},
	{
		Title: "The flood comes from random forged addresses",
		Flood: forgedDatagrams,
		Scenes: []scene{
			{"--rate 1000/s --burst 100", perSource},
			{"a plain cap of 1000/s", plainCap},
			{"--capacity 1000/s", capacity},
		},
		Moral: "No forged source reaches its own limit, and a plain cap drops the client with\n" +
			"the flood. Capacity goes first to the sources that were there before it.",
	},
	{
		Title: "Forged SYNs flood a web server, and each visitor is new",
		Flood: forgedSYNs,
		Scenes: []scene{
			{"no limiter", ""},
			{"a plain cap of 1000/s", plainCap},
			{"--capacity 1000/s", capacity},
		},
		Moral: "Alone, the server has to answer every forged SYN. Capacity answers them with a\n" +
			"cookie from the driver, and only a real visitor sends that back.",
	},
}
