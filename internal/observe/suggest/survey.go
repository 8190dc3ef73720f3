// Package suggest works out a policy from a host's listening sockets and its traffic.
package suggest

import (
	"math/bits"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// mostSenders bounds a survey's memory. Past it, the quietest are forgotten.
const mostSenders = 1 << 18

// packet is an incoming packet, which may stand for others that were not seen.
type packet struct {
	Time time.Time
	policy.Flow
	Weight int
}

// Survey gathers how fast each source sends to each service.
type Survey struct {
	// listening has the host's services, with the name of each one's program. It is nil for a capture.
	listening map[sockets.Service]string
	// local is the host's addresses, for a capture.
	local []string
	// refused is how many packets the running limiter dropped or observed meanwhile.
	refused uint64

	start, end time.Time
	senders    map[pair]*sender
	newcomers  busiest // sources never seen before
	forgotten  int     // sources that made room for others
}

// pair is a source at a service, or at anyService.
type pair struct {
	service sockets.Service
	source  netip.Prefix
}

var anyService = sockets.Service{Protocol: -1}

type sender struct {
	source            netip.Prefix
	packets, attempts busiest
	samples, bytes    int
	ports             uint64 // a bit for each source port, folded
}

// busiest counts by the second.
type busiest struct {
	total, peak     int
	seconds         int // in how many there was anything
	second, current int
}

func (b *busiest) add(second, count int) {
	if second != b.second || b.total == 0 {
		b.second, b.current = second, 0
		b.seconds++
	}
	b.total, b.current = b.total+count, b.current+count
	b.peak = max(b.peak, b.current)
}

// Add counts a packet. One that is older than the latest counts in the latest's second.
func (s *Survey) Add(p packet) {
	if !p.Source.IsValid() {
		return
	}
	if s.senders == nil {
		s.senders = map[pair]*sender{}
	}
	s.reach(p.Time)
	source, second := maps.SourceOf(p.Source), int(s.length()/time.Second)
	if s.senders[pair{anyService, source}] == nil {
		s.newcomers.add(second, p.Weight)
	}
	for _, service := range []sockets.Service{anyService, {Protocol: p.Protocol, Port: p.Port}} {
		from := s.senders[pair{service, source}]
		if from == nil {
			from = &sender{source: source}
			s.senders[pair{service, source}] = from
		}
		from.add(&p, second)
	}
	if len(s.senders) > mostSenders {
		s.forget()
	}
}

// reach extends the survey to a time, even if nothing arrived.
func (s *Survey) reach(at time.Time) {
	if s.start.IsZero() {
		s.start = at
	}
	if at.After(s.end) {
		s.end = at
	}
}

// length is the time that was surveyed.
func (s *Survey) length() time.Duration { return s.end.Sub(s.start) }

// forget frees at least half of the room, the senders with the fewest samples first.
func (s *Survey) forget() {
	for most := 1; len(s.senders) > mostSenders/2; most *= 2 {
		for key, from := range s.senders {
			if from.samples <= most {
				delete(s.senders, key)
				if key.service == anyService {
					s.forgotten++
				}
			}
		}
	}
}

func (s *sender) add(p *packet, second int) {
	s.packets.add(second, p.Weight)
	if p.IsAttempt() {
		s.attempts.add(second, p.Weight)
	}
	s.samples, s.bytes = s.samples+1, s.bytes+p.Weight*int(p.Length)
	s.ports |= 1 << (p.SourcePort % 61) // a prime, since Linux picks only even ports
}

// usesManyPorts is true from about 30 source ports on.
func (s *sender) usesManyPorts() bool { return bits.OnesCount64(s.ports) >= 24 }

// IsEmpty reports that no packet has been counted.
func (s *Survey) IsEmpty() bool { return s.senders == nil }
