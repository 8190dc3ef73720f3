package maps

import (
	"time"

	"github.com/xdplimit/xdplimit/bpf"
)

// KindCounts is what the program has counted of each kind of traffic, by service. See growth.h.
type KindCounts struct {
	Since    uint64                 // differs if the counts have started again, as after an upgrade
	Services map[int]*ServiceCounts // those that have had traffic
}

// ServiceCounts is the counts of one service.
type ServiceCounts struct {
	Calm   time.Duration // for how long it has been watched in calm
	Stride uint64        // each sample stands for so many packets
	Total  KindCount
	Kinds  [bpf.Kinds]KindCount
}

// KindCount is estimated from a sample of the packets that met a shared bucket.
type KindCount struct {
	Packets, Refused uint32  // they wrap around
	InCalm           float32 // packets a second
}

// KindCounts needs no lock.
func (m *Maps) KindCounts() (*KindCounts, error) {
	counts := &KindCounts{Services: map[int]*ServiceCounts{}}
	return counts, withValue(m.DirectServices, func(services *bpf.Services) error {
		counts.Since = services.FirstAt
		for place := range services.Each {
			if s := &services.Each[place]; s.Total.Packets != 0 {
				counts.Services[place] = countsOf(s)
			}
		}
		return nil
	})
}

func countsOf(s *bpf.Service) *ServiceCounts {
	c := &ServiceCounts{Calm: time.Duration(s.CalmMs) * time.Millisecond, Stride: max(s.Stride, 1)}
	seconds := float32(max(c.Calm, time.Second).Seconds())
	count := func(t *bpf.Tally) KindCount {
		return KindCount{t.Packets, t.Refused, float32(t.InCalm) / bpf.OnePacket / seconds}
	}
	c.Total = count(&s.Total)
	for kind := range s.Tallies {
		c.Kinds[kind] = count(&s.Tallies[kind])
	}
	return c
}
