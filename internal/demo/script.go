// Package demo floods a throwaway server, and measures what gets through under several policies.
package demo

// Act is one kind of flood, met in several ways.
type Act struct {
	Title  string
	Forged bool // whether each packet of the flood has a random source
	Scenes []Scene
	Moral  string
}

// Scene is one way to meet a flood.
type Scene struct {
	Name   string
	Policy string // empty for no limiter
}

const (
	perSource = `rules: [{name: default, limits: [{per: source, rate: 1000/s, burst: 100}]}]`
	// A fixed window has no ranks, so it does what a firewall's cap does: first come, first served.
	plainCap = `rules: [{name: default, limits: [{per: rule, rate: 1000/s, algorithm: fixed-window}]}]`
	capacity = `capacity: [{rate: 1000/s}]`
)

// Script is the whole demo.
var Script = []Act{
	{
		Title: "One address floods the server",
		Scenes: []Scene{
			{"no limiter", ""},
			{"--rate 1000/s --burst 100", perSource},
		},
		Moral: "Each source has a bucket of its own, so only the flooder runs dry.",
	},
	{
		Title:  "The flood comes from random forged addresses",
		Forged: true,
		Scenes: []Scene{
			{"--rate 1000/s --burst 100", perSource},
			{"a plain cap of 1000/s", plainCap},
			{"--capacity 1000/s", capacity},
		},
		Moral: "No forged source reaches its own limit, and a plain cap drops the client with\n" +
			"the flood. Capacity goes first to the sources that were there before it.",
	},
}
