package datapath

import (
	"fmt"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/maps"
)

// A mild flood lives off the burst for seconds before anything is refused. That is no calm.
func TestBotsEarnNoUsualRateFromTheBurst(t *testing.T) {
	b := newBox(t)
	const capacity = 1000
	for _, percent := range []int{70, 80, 100, 120} {
		a := attack{flood: []phase{{15 * time.Second, percent}}, bot: scattered}
		kept, served := a.against(b, capacity, crowd(capacity*2/5), time.Minute+time.Second/2)
		kept.expectAtLeast(t, 99, fmt.Sprintf("against bots at %d%% of capacity, the crowd", percent))
		served.expectAtLeast(t, 95, fmt.Sprintf("against bots at %d%% of capacity, new clients", percent))
	}
}

func TestClientsThatAllSendAtOnceBecomeKnown(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 1000/s}]")
	const count = 300
	clients := from(count, 1000*count, 53)
	for range 3 {
		b.play(time.Millisecond, clients)
		clients.expectAtLeast(t, 100, "with no flood and room in the burst, the clients")
		b.wait(time.Second)
	}
	b.expectRank(clients.packet(count-1), maps.Known)
}

func TestKnownClientsNearCapacityLoseNothingToAFloodThatSendsEverythingTwice(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 1000/s}]")
	steady := from(90, 900, 53)
	b.play(10*time.Second, steady)
	b.play(5*time.Second, b.twice(spoofed(3000, udp(client4, 53)), time.Second/10), steady)
	steady.expectKept(t, "known clients at 90% of capacity")
}

func TestNewClientsGetInWhenKnownSourcesFillTheBucket(t *testing.T) {
	b := newBox(t)
	const capacity = 1000
	for _, warmUp := range []time.Duration{3 * time.Second, 40 * time.Second} {
		a := attack{warmUp: []phase{{warmUp, 55}}, flood: []phase{{15 * time.Second, 70}}, bot: scattered}
		_, served := a.against(b, capacity, crowd(capacity*2/5), time.Minute+time.Second/2)
		served.expectAtLeast(t, 95, fmt.Sprintf("against bots that warmed up for %v, new clients", warmUp))
	}
}

// Bots that speed up only a little are the hardest to tell from clients.
func TestBotsThatOutgrowTheirUsualRatesGoBehindClients(t *testing.T) {
	b := newBox(t)
	const capacity = 1000
	for _, percent := range [][2]int{{45, 66}, {55, 80}, {55, 100}} {
		a := attack{warmUp: []phase{{40 * time.Second, percent[0]}}, flood: []phase{{20 * time.Second, percent[1]}}, bot: scattered}
		kept, served := a.against(b, capacity, crowd(capacity*2/5), 2*time.Minute+time.Second/2)
		against := fmt.Sprintf("against bots that went from %d%% of capacity to %d%%, ", percent[0], percent[1])
		kept.expectAtLeast(t, 97, against+"the crowd")
		served.expectAtLeast(t, 95, against+"new clients")
	}
}
