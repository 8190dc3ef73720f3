package clients

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// day gives a learner one step after another.
type day struct {
	*Learner
	now time.Time
}

func newDay() *day { return &day{NewLearner(new(Model)), time.Unix(1e9, 0)} }

func datagram(source int, port, length uint16) control.Sample {
	return control.Sample{Weight: 1, Reason: maps.Within, Flow: policy.Flow{
		Source: netip.AddrFrom4([4]byte{10, byte(source >> 16), byte(source >> 8), byte(source)}), Destination: netip.MustParseAddr("192.0.2.1"),
		Protocol: policy.UDP, SourcePort: 40000, Port: port, Length: length, TTL: 60,
	}}
}

// run has steps of so many packets each.
func (d *day) run(steps, packets int, flooded bool, packet func(n int) control.Sample) {
	for step := range steps {
		for i := range packets {
			d.Add(new(packet(step*packets + i)))
		}
		d.now = d.now.Add(time.Second)
		d.Step(d.now, func(string, netip.Addr) bool { return flooded })
	}
}

func conditions(t *testing.T, keys string) *policy.Conditions {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [{name: a, "+keys+"}]"), "test", "")
	if err != nil {
		t.Fatal(err)
	}
	return &p.Rules[0].Conditions
}

func (d *day) expect(t *testing.T, objections map[string]Objection) {
	t.Helper()
	for keys, want := range objections {
		if command, got := d.Model().Offer(conditions(t, keys)); got != want || (command == "") != (want != "") {
			t.Errorf("%s gets %q and %q, want the objection %q", keys, command, got, want)
		}
	}
}

func TestACommandNeedsWitnessesAtItsOwnService(t *testing.T) {
	d := newDay()
	d.expect(t, map[string]Objection{"protocol: udp, source_ports: 123": Unchecked})
	d.run(5, 100, false, func(n int) control.Sample {
		s := datagram(n%10, []uint16{7777, 53, 443}[n%3], 100)
		if s.Port == 443 {
			s.Protocol, s.TCPFlags = policy.TCP, policy.FlagACK
		}
		return s
	})
	d.expect(t, map[string]Objection{
		"protocol: udp, source_ports: 123":        "",
		"protocol: udp, ports: 7777, length: 512": "",
		"protocol: udp, ports: 7777, length: 100": HitsClients,
		"to: 192.0.2.1": HitsClients,
		"protocol: udp, ports: [7777, 9999], length: 512":      Unchecked,
		"protocol: tcp, ports: 443, tcp_flags: syn":            Unchecked,
		"protocol: tcp, ports: 443, tcp_flags: syn+fin":        "",
		"protocol: udp, ports: 53, length: 75":                 HitsNames,
		"protocol: udp, ports: 53, length: 75, ttl: [200-255]": "",
	})
}

// Some games' clients all send from one port, which a flood can copy.
func TestOtherServicesCannotSpeakForAGamesSourcePort(t *testing.T) {
	d := newDay()
	d.run(5, 100, false, func(n int) control.Sample { return datagram(n%10, 53, 100) })
	for keys, want := range map[string]Objection{"protocol: udp, source_ports: 27005": Unchecked, "protocol: udp, source_ports: 123": ""} {
		if _, got := d.Model().Offer(conditions(t, keys), policy.Only(27015)); got != want {
			t.Errorf("%s gets the objection %q, want %q", keys, got, want)
		}
	}
	d.expect(t, map[string]Objection{"protocol: tcp, ttl: 64": Unchecked})
}

func TestAFloodCountsOnlyWhereKnownClientsSendIt(t *testing.T) {
	d := newDay()
	d.run(5, 100, false, func(n int) control.Sample { return datagram(n%10, 7777, 100) })
	d.run(1, 100, false, func(n int) control.Sample { return datagram(100+n, 7777, 512) }) // its onset
	d.run(5, 5000, true, func(n int) control.Sample {
		if n%5000 == 0 { // a NAT has a bot behind it
			return datagram(3, 7777, 300)
		}
		return datagram(100+n, 7777, 512)
	})
	d.run(1, 100, false, func(n int) control.Sample { return datagram(100+n, 7777, 512) }) // its tail
	d.run(2, 0, false, nil)
	d.expect(t, map[string]Objection{"protocol: udp, ports: 7777, length: 512": "", "protocol: udp, ports: 7777, length: 300": HitsClients})
}

func TestWithNoCalmKnownClientsCannotSpeakForGreetings(t *testing.T) {
	d := newDay()
	d.run(2, 100, true, func(n int) control.Sample {
		s := datagram(n%10, 7777, 100)
		s.Rank = maps.Known
		return s
	})
	d.expect(t, map[string]Objection{
		"protocol: udp, source_ports: 123": "", "protocol: udp, ports: 7777": HitsClients, "protocol: udp, ports: 7777, length: 42": Unchecked,
	})
}

func TestBusyServicesAndScansHideNoQuietClient(t *testing.T) {
	d, random := newDay(), rand.New(rand.NewPCG(1, 1))
	d.run(3, 1000, false, func(n int) control.Sample { return datagram(1, 7777, uint16(42+58*min(n, 1))) })
	d.run(1, 1, false, func(int) control.Sample { return datagram(2, 7777, 42) })
	d.run(100, 1000, false, func(n int) control.Sample {
		s := datagram([]int{2, 100 + n, 100 + n}[n%3], []uint16{7777, 53, uint16(10000 + random.IntN(50000))}[n%3], 100)
		s.Payload = make([]byte, 150)
		return s
	})
	d.expect(t, map[string]Objection{"protocol: udp, ports: 7777, length: 42": HitsClients, "from: 10.0.0.1": HitsClients})
	stored, err := json.Marshal(d.Model())
	if err != nil || len(stored) > 1<<20 {
		t.Fatalf("the model takes %d bytes: %v", len(stored), err)
	}
}

func TestHarmIsAShareOfPackets(t *testing.T) {
	d := newDay()
	d.run(20, 2000, false, func(n int) control.Sample {
		if n%4 == 0 {
			return datagram(1+n/4%50, 53, 100)
		}
		return datagram(0, 7777, 100)
	})
	if h := d.Model().Harm(conditions(t, "ports: 7777")); math.Abs(h.Share-0.75) > 0.03 || h.Hit != 1 || h.Clients != 51 {
		t.Errorf("one client of 51 sends three quarters, and it gives %+v", h)
	}
}
