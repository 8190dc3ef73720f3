package clients

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"sort"
	"time"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	mostClients, mostPackets = 512, 2048
	// memory is how much older than the latest client another may be.
	memory = time.Hour
)

// table holds clients. When it is full, the services share it evenly and then their
// clients do, so that a busy one hides no quiet one.
type table struct {
	clients []*Client
	byKey   map[key]*Client
	packets int // in all the samples
	added   int

	latest, trimmed time.Time
}

type key struct {
	source netip.Addr
	sockets.Service
}

func keyOf(f *policy.Flow) key {
	return key{f.Source, sockets.Service{Protocol: f.Protocol, Port: f.Port}}
}

func (c *Client) key() key { return keyOf(&c.Sample[0]) }

func newTable(clients []Client) (t table) {
	for _, c := range clients {
		c.Sample = slices.Clone(c.Sample)
		t.clients = append(t.clients, &c)
	}
	t.index()
	return t
}

func (t *table) index() {
	t.byKey, t.packets = map[key]*Client{}, 0
	for _, c := range t.clients {
		t.byKey[c.key()] = c
		t.packets += len(c.Sample)
	}
}

func (t *table) list() []Client {
	list := make([]Client, len(t.clients))
	for i, c := range t.clients {
		list[i] = *c
		list[i].Sample = slices.Clone(c.Sample)
	}
	return list
}

// add keeps all of a client's first packets and then ever fewer, so that its sample spans a long time.
func (t *table) add(o *observation, now time.Time, random *rand.Rand) {
	const first, sparsest = 256, 64
	c := t.byKey[keyOf(&o.Flow)]
	if c == nil {
		c = new(Client)
		t.clients, t.byKey[keyOf(&o.Flow)] = append(t.clients, c), c
	}
	c.Seen, c.Packets, c.Last = c.Seen+1, c.Packets+o.packets, now
	if random.IntN(min(c.Seen, first*sparsest)) < first {
		c.Sample = append(c.Sample, o.Flow)
		t.packets++
	}
	t.added, t.latest = t.added+1, now
}

// trim leaves a quarter of the room free, so that most steps need none.
func (t *table) trim(random *rand.Rand) {
	if len(t.clients) <= mostClients && t.packets <= mostPackets && t.latest.Sub(t.trimmed) < time.Minute {
		return
	}
	t.trimmed = t.latest
	t.clients = slices.DeleteFunc(t.clients, func(c *Client) bool { return t.latest.Sub(c.Last) > memory })
	t.trimClients(mostClients * 3 / 4)
	t.trimSamples(mostPackets*3/4, random)
	t.index()
}

// trimClients keeps each service's latest clients, and favours those that were seen often.
func (t *table) trimClients(room int) {
	standing := func(c *Client) time.Time { return c.Last.Add(time.Duration(min(c.Seen, 60)) * time.Second) }
	slices.SortStableFunc(t.clients, func(a, b *Client) int { return standing(b).Compare(standing(a)) })
	seen := map[sockets.Service]int{}
	for _, c := range t.clients {
		seen[c.key().Service] += c.Seen
	}
	turns, taken := map[*Client]int{}, map[sockets.Service]int{}
	for _, c := range t.clients {
		service := c.key().Service
		if seen[service] < fewestWitnesses/4 { // the ports that a scan touches take their turns as one
			service = sockets.Service{}
		}
		turns[c] = taken[service]
		taken[service]++
	}
	slices.SortStableFunc(t.clients, func(a, b *Client) int { return turns[a] - turns[b] })
	t.clients = slices.Delete(t.clients, min(len(t.clients), room), len(t.clients))
}

// trimSamples cuts the longest samples. Each keeps its first packet: greetings are few, but every client needs its own to pass.
func (t *table) trimSamples(room int, random *rand.Rand) {
	each := sort.Search(room, func(shorter int) bool {
		total := 0
		for _, c := range t.clients {
			total += min(len(c.Sample), shorter+1)
		}
		return total > room
	})
	for _, c := range t.clients {
		if rest := c.Sample[1:]; len(c.Sample) > each {
			random.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
			c.Sample = slices.Clone(c.Sample[:each])
		}
	}
}
