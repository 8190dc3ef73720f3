// Package clients keeps a sample of what real clients send, and says what a drop
// rule would do to them. Every command that is offered against a flood comes from here.
package clients

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// Model is a sample of real clients' traffic. The zero value has seen none.
type Model struct {
	// Calm is what passed while there was no flood.
	Calm []Client `json:"calm"`
	// Flooded is what known clients sent during one. A resolver or a NAT may have been passing it on.
	Flooded []Client `json:"flooded"`
}

// Client is one source's traffic to one port.
type Client struct {
	Sample  []policy.Flow `json:"sample"`  // never empty, and starts with the first that was seen
	Seen    int           `json:"seen"`    // how many packets the sample was picked from
	Packets float64       `json:"packets"` // about how many it sent
	Last    time.Time     `json:"last"`
}

const note = "clients"

// Read returns the model that the agent last published, or an empty one.
func Read(l *control.Limiter) *Model {
	m := new(Model)
	isEmpty := func(c Client) bool { return len(c.Sample) == 0 }
	if l.Plumbing().ReadNote(note, m) != nil || slices.ContainsFunc(m.Calm, isEmpty) || slices.ContainsFunc(m.Flooded, isEmpty) {
		return new(Model)
	}
	return m
}

// Publish leaves the model with the limiter, for other commands and for the next agent.
func (m *Model) Publish(l *control.Limiter) error { return l.Plumbing().WriteNote(note, m) }

// Harm is what some conditions match of real clients' traffic.
type Harm struct {
	Share        float64 // of their packets
	Hit, Clients int     // how many send a packet that matches, and how many there are
}

// Harm goes by the calm, or else by what known clients sent in a flood.
func (m *Model) Harm(c *policy.Conditions) Harm {
	if len(m.Calm) > 0 {
		return harmTo(m.Calm, c)
	}
	return harmTo(m.Flooded, c)
}

func harmTo(clients []Client, c *policy.Conditions) Harm {
	harm, matcher := Harm{Clients: len(clients)}, c.Matcher()
	var matched, all float64
	for _, client := range clients {
		all += client.Packets
		if n := client.count(matcher); n > 0 {
			harm.Hit++
			matched += client.Packets * (float64(n) / float64(len(client.Sample)))
		}
	}
	harm.Share = matched / max(all, 1)
	return harm
}

func (c *Client) count(matcher *policy.Matcher) (n int) {
	for i := range c.Sample {
		if matches, err := matcher.Matches(&c.Sample[i]); matches || err != nil { // a list that cannot be read may hold anybody
			n++
		}
	}
	return n
}
