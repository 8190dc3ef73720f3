package worlds

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// World is a server, its clients and perhaps a flood. The same world always sends the same packets.
type World struct {
	Name string
	Seed uint64
	Slow bool // it has millions of packets

	Capacity int           // packets a second, of the server and of the policy's shared bucket
	Buffer   time.Duration // how much work the server can queue
	PerRule  bool          // the shared bucket is a rule's, and covers only the clients' ports
	Roomy    bool          // with PerRule, the host has a capacity too, which the world never fills

	Clock  time.Duration // the program's clock when the world begins
	Calm   time.Duration // the time before the flood, which is not scored
	Length time.Duration // of the flood, or of the scored time if there is none
	Late   time.Duration // if not zero, the limiter is attached this long after the flood began

	Classes []Class
	Flood   *Flood
	Bars    []Bar // beside those that every world has
	Prompt  bool  // every TCP visitor must connect promptly
}

// Service is a port of the server.
type Service struct {
	TCP  bool
	Port uint16
}

func (s Service) String() string {
	if s.TCP {
		return fmt.Sprintf("tcp/%d", s.Port)
	}
	return fmt.Sprintf("udp/%d", s.Port)
}

// The services of generated worlds, and a port at which nothing listens.
var (
	DNS    = Service{Port: 53}
	Game   = Service{Port: 27015}
	Voice  = Service{Port: 3478}
	QUIC   = Service{Port: 443}
	Web    = Service{TCP: true, Port: 443}
	Unused = Service{Port: 9}
)

// Standing is what the limiter can know of a class from calm.
type Standing int

// The standings.
const (
	New    Standing = iota // mostly not seen in calm
	Seen                   // seen in calm, but at another rate or only now and then
	Steady                 // seen in calm at the same rate
	Open                   // on an established TCP connection
)

// Class is real clients that behave alike.
type Class struct {
	Name     string
	Service  Service
	Standing Standing
	Load     float64 // packets a second, when nothing is lost

	pace     span // packets a second from one source, while it sends
	shape    shape
	patience time.Duration // from a first try to the last
	// keptAt, if set, gives the score of a class that loses packets at random.
	keptAt func(share float64) float64
	start  func(c *crowd)
}

// Bar is the least that some classes must keep together.
type Bar struct {
	Classes []string
	Least   float64
}

func (w *World) end() time.Duration { return w.Calm + w.Length }

// scoredFrom is when the flood first meets the limiter.
func (w *World) scoredFrom() time.Duration { return w.Calm + w.Late }

func (w *World) ports() (ports []uint16) {
	for _, c := range w.Classes {
		ports = append(ports, c.Service.Port)
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func (w *World) load() (total float64) {
	for _, c := range w.Classes {
		total += c.Load
	}
	return total / float64(w.Capacity)
}

// Policy returns the text of the world's policy file.
func (w *World) Policy() string {
	if !w.PerRule {
		return fmt.Sprintf("capacity: [{rate: %d/s}]", w.Capacity)
	}
	host := ""
	if w.Roomy {
		host = "capacity: [{rate: 60k/s}]\n"
	}
	return host + fmt.Sprintf(`rules:
  - {name: served, ports: %s, limits: [{per: rule, rate: %d/s}]}
  - {name: default, limits: [{per: source, rate: 10k/s}]}`, strings.ReplaceAll(fmt.Sprint(w.ports()), " ", ", "), w.Capacity)
}

func (w *World) String() string {
	bucket := "capacity"
	if w.PerRule {
		bucket = "rule"
	}
	if w.PerRule && w.Roomy {
		bucket = "roomy host, rule"
	}
	text := fmt.Sprintf("%s %d/s, load %.0f%%, buffer %gs", bucket, w.Capacity, 100*w.load(), w.Buffer.Seconds())
	if w.Late > 0 {
		text += ", attached late"
	}
	for _, wrap := range wraps {
		if (w.Clock+w.end())/wrap.period != w.Clock/wrap.period {
			text += ", clock passes " + wrap.name
		}
	}
	if w.Flood == nil {
		return text + "; no flood"
	}
	return text + "; " + w.Flood.describe(w.Capacity)
}

// wraps are the periods at which a clock that is kept in few bits starts again.
var wraps = []struct {
	name   string
	period time.Duration
}{{"2^46 ns", 1 << 46}, {"2^32 µs", 1 << 32 * time.Microsecond}}
