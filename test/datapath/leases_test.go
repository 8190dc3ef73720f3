package datapath

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

func TestHoldLimitsOneServiceByRankUntilItLapses(t *testing.T) {
	b := newBox(t)
	b.start("capacity: auto")
	known, flood, other := from(5, 50, 53), spoofed(2000, udp(client4, 53)), spoofed(500, udp(client4, 54))
	b.play(2*time.Second, known)
	testbed.Check(t, b.SetHolds([]maps.Hold{{Protocol: policy.UDP, Port: 53, Rate: 200}}, b.now, 2*time.Second))
	b.play(2*time.Second, flood, known, other)
	expectHeld(t, flood.passed+known.passed, 200, 50, 2*time.Second)
	known.expectKept(t, "known clients")
	other.expectAtLeast(t, 100, "another service")
	b.play(time.Second/2, flood)
	flood.expectAtLeast(t, 100, "once the hold has lapsed, the flood")
}

// The hold that refused last is asked first, which must not matter to another service.
func TestEachHoldRefusesOnlyItsOwnService(t *testing.T) {
	b := newBox(t)
	b.start("capacity: auto")
	holds := []maps.Hold{{Protocol: policy.UDP, Port: 53, Rate: 200}, {Protocol: policy.UDP, Port: 54, Rate: 2000}}
	testbed.Check(t, b.SetHolds(holds, b.now, time.Hour))
	floods := map[uint16]*stream{53: spoofed(20_000, udp(client4, 53)), 54: spoofed(4000, udp(client4, 54)), 55: spoofed(4000, udp(client4, 55))}
	b.play(2*time.Second, floods[53], floods[54], floods[55])
	floods[55].expectAtLeast(t, 100, "a service with no hold")
	for _, h := range holds {
		expectHeld(t, floods[h.Port].passed, int(h.Rate), int(h.Rate)/4, 2*time.Second)
	}
	for range 10 {
		if v := b.send(floods[53].packet(0)); v.Limit != nil {
			t.Fatalf("a hold's verdict is %+v, want it to name no limit of the policy", v)
		}
	}
}

func TestAHoldMeetsOnlyItsAddressesAndItsKindOfPacket(t *testing.T) {
	b := newBox(t)
	v4, v6 := serverFor(client4), serverFor(client6)
	to := func(p frame.Packet, address netip.Addr) frame.Packet { p.Destination = address; return p }
	packets := []frame.Packet{
		udp(client4, 53), udp(client6, 53), to(udp(client4, 53), v4.Next()), to(udp(client6, 53), v6.Next()),
		tcp(client4, 53, frame.SYN), tcp(client4, 53, frame.ACK), tcp(client4, 53, frame.ACK|frame.PSH),
	}
	for _, c := range []struct {
		hold maps.Hold
		want string // a 1 for each packet that it meets
	}{
		{maps.Hold{}, "1111111"},
		{maps.Hold{Protocol: policy.UDP, Port: 53, Addresses: netip.PrefixFrom(v4, 32)}, "1000000"},
		{maps.Hold{Protocol: policy.UDP, Port: 53, Addresses: netip.PrefixFrom(v6, 128)}, "0100000"},
		{maps.Hold{Protocol: policy.UDP, Port: 53, Addresses: netip.MustParsePrefix("::/0")}, "0101000"},
		{maps.Hold{Protocol: policy.UDP, Port: 53, Addresses: netip.PrefixFrom(v4, 24).Masked()}, "1010000"},
		{maps.Hold{Protocol: policy.TCP, Port: 53, SYN: true}, "0000100"},
		{maps.Hold{Protocol: policy.TCP, Port: 53, SYN: true, Requests: true}, "0000101"},
	} {
		b.start("capacity: auto")
		c.hold.Rate = 10
		testbed.Check(t, b.SetHolds([]maps.Hold{c.hold}, b.now, time.Hour))
		for i, packet := range packets {
			data := packet.Bytes()
			flow, want := frame.Parse(data, len(data)), c.want[i] == '1'
			if held := b.offer(packet, 40, time.Millisecond) < 40; held != want || c.hold.Meets(&flow) != want {
				t.Errorf("%+v: packet %d is held: %t, want %t", c.hold, i, held, want)
			}
		}
	}
}

func TestNoSourceBecomesKnownAtAServiceWithAWaryHold(t *testing.T) {
	b := newBox(t)
	for wary, want := range map[bool]bool{false: true, true: false} {
		b.start("capacity: auto")
		testbed.Check(t, b.SetHolds([]maps.Hold{{Protocol: policy.TCP, Port: 80, SYN: true, Rate: 1e6, Wary: wary}}, b.now, time.Hour))
		packet := tcp(client4, 80, frame.ACK)
		b.offer(packet, 30, 100*time.Millisecond)
		if rank := b.send(packet).Rank; (rank == maps.Known) != want {
			t.Errorf("wary is %t, and the source is %s", wary, rank)
		}
	}
}

func TestLowPriorityGivesWayFirstToAHoldOnTheHost(t *testing.T) {
	b := newBox(t)
	b.start("capacity: auto\nrules: [{name: low, ports: [9], priority: low}]")
	low, known := from(5, 200, 9), from(5, 200, 53)
	b.play(2*time.Second, low, known)
	testbed.Check(t, b.SetHolds([]maps.Hold{{Rate: 1000}}, b.now, 2*time.Second))
	b.play(2*time.Second, low, known, spoofed(3000, udp(client4, 53)))
	if known.expectKept(t, "known clients"); low.percent() > 25 {
		t.Errorf("the rule of low priority kept %.0f%%", low.percent())
	}
	b.play(time.Second, low)
	low.expectAtLeast(t, 100, "afterwards, the rule of low priority")
}

func TestAStandbyHoldRefusesOnlyOnceItIsNoLongerPutOff(t *testing.T) {
	b := newBox(t)
	b.start("capacity: auto")
	standby := maps.Hold{Rate: 1000, Standby: true}
	known, flood := from(5, 50, 53), spoofed(5000, udp(client4, 53))
	b.play(2*time.Second, known)
	for _, holds := range [][]maps.Hold{{standby}, {standby, {Protocol: policy.UDP, Port: 54, Rate: 10}}} {
		testbed.Check(t, b.SetHolds(holds, b.now, 3*time.Second))
		b.play(maps.StandbyDelay-time.Millisecond, flood, known)
		flood.expectAtLeast(t, 100, "while the hold is put off, the flood")
	}
	b.play(2*time.Second, flood, known)
	expectHeld(t, flood.passed+known.passed, 1000, 250, 2*time.Second)
	known.expectKept(t, "known clients")
}

// The bots come one by one while there is room, so they become known, and look just like new clients.
func TestNewClientsGetInAmongKnownBotsThatHaveGrown(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 1400/s}]")
	visitors := spoofed(50, udp(client4, 53))
	b.play(time.Minute, visitors)
	var pool [5000]frame.Packet
	for i, scattered := 0, spoofed(1, udp(client4, 53)); i < len(pool); i++ {
		pool[i] = scattered.packet(i)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for _, rate := range []int{1200, 1200, 1200, 1200, 1200, 2500, 2500} {
		b.play(3*time.Second, visitors, &stream{rate: rate, packet: func(int) frame.Packet { return pool[random.IntN(len(pool))] }})
	}
	visitors.expectAtLeast(t, 95, "new clients' first packets")
}
