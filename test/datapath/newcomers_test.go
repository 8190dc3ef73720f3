package datapath

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/observe/replay"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// retrying is a forged flood of so many times capacity, and new clients that wait before their second try.
type retrying struct {
	flood frame.Packet
	wait  time.Duration
	times int
}

var retryings = []retrying{
	{udp(client4, 53), time.Second, 100},
	{udp(client6, 53), 100 * time.Millisecond, 100},
	{udp(client4, 53), 5 * time.Second, 18}, // a stub resolver
}

func (r retrying) String() string {
	return fmt.Sprintf("%d times capacity, a retry after %s", r.times, r.wait)
}

// served returns how many get in by their first try, and by their second.
func (r retrying) served(b *box, capacity int) []outcome {
	b.startWithCapacity(capacity)
	flood, visitors := spoofed(r.times*capacity, r.flood), b.visitors(capacity/4, 2, r.wait)
	before := b.counters().Passed.Packets
	b.play(time.Second, flood)
	b.play(3*time.Second, flood, visitors.stream)
	b.play(r.wait, flood)
	expectHeld(b.t, int(b.counters().Passed.Packets-before), capacity, capacity, 4*time.Second+r.wait)
	return visitors.served
}

func TestNewClientsGetInByTheirSecondTry(t *testing.T) {
	b := newBox(t)
	for _, r := range retryings[:sized(len(retryings), 1)] {
		r.served(b, sized(200, 50))[1].expectAtLeast(t, 98, fmt.Sprintf("with %s, new clients", r))
	}
}

func BenchmarkSecondTry(bench *testing.B) {
	for _, r := range retryings {
		bench.Run(r.String(), func(bench *testing.B) {
			for b := openBox(bench); bench.Loop(); {
				served := r.served(b, 2000)
				bench.ReportMetric(served[0].percent(), "%by-first")
				served[1].report(bench, 98, "by-second")
			}
		})
	}
}

// writeRetries writes a capture of a forged flood, in which every so many packets are a new
// client's first try and another's second. It returns once they are all written.
func writeRetries(out io.Writer, rate, every int, length, wait time.Duration) error {
	capture := pcapgo.NewWriterNanos(out)
	if err := capture.WriteFileHeader(128, layers.LinkTypeEthernet); err != nil {
		return err
	}
	flood, behind := spoofed(rate, udp(client4, 53)), int(wait.Seconds()*float64(rate))/every
	var data []byte
	for n := range int(length.Seconds() * float64(rate)) {
		packet := flood.packet(n)
		if client := n / every; n%every == 0 {
			packet = udp(nth(newcomers, client), 53)
		} else if n%every == 1 && client >= behind {
			packet = udp(nth(newcomers, client-behind), 53)
		}
		data = packet.Append(data[:0])
		info := gopacket.CaptureInfo{Timestamp: epoch.Add(time.Duration(n) * flood.gap()), CaptureLength: len(data), Length: len(data)}
		if err := capture.WritePacket(info, data); err != nil {
			return err
		}
	}
	return nil
}

// The table of retries holds only so many strangers, so this result does depend on the rate.
func BenchmarkRetriesAtAMillionPacketsASecond(b *testing.B) {
	const rate, capacity, every, length = 1_000_000, 10_000, 500, 8 * time.Second
	p := testbed.Policy(b, fmt.Sprintf("capacity: [{rate: %d/s}]\n%s", capacity, limited("{rate: 1000/s}")))
	// After five seconds half of the first tries are forgotten.
	for _, c := range []struct {
		wait  time.Duration
		least float64
	}{{time.Second, 98}, {2 * time.Second, 90}, {5 * time.Second, 40}} {
		b.Run(fmt.Sprint("after ", c.wait), func(b *testing.B) {
			for b.Loop() {
				capture, feed := io.Pipe()
				go func() {
					out := bufio.NewWriterSize(feed, 1<<16)
					feed.CloseWithError(errors.Join(writeRetries(out, rate, every, length, c.wait), out.Flush()))
				}()
				var all, second outcome
				_, err := replay.Run(b.Context(), capture, replay.Options{Policy: p, Each: func(number uint64, v control.Verdict) error {
					if all.count(!v.Drop); (number-1)%every == 1 && float64(number) > c.wait.Seconds()*rate {
						second.count(!v.Drop)
					}
					return nil
				}})
				testbed.Check(b, err)
				expectHeld(b, all.passed, capacity, capacity, length)
				second.report(b, c.least, "second-tries")
			}
		})
	}
}

func TestForgedFloodCannotTurnASlowLimitAgainstClients(t *testing.T) {
	b := newBox(t)
	algorithms := sized([]string{"token-bucket", "fixed-window", "sliding-window"}, []string{"token-bucket"})
	for _, capacity := range []string{"capacity: [{rate: 100k/s, sources: 200}]\n", ""} {
		for _, algorithm := range algorithms {
			b.start(capacity + limited("{rate: 10/min, sources: 200, algorithm: "+algorithm+"}"))
			first, steady := b.clientsOfASlowLimit(sized(500, 100), 1)
			first.expectKept(t, capacity+algorithm+": first packets")
			steady.expectKept(t, capacity+algorithm+": clients under the limit")
		}
	}
}

// clientsOfASlowLimit returns what passes under a forged flood: of new clients' first
// packets, and of clients that send three packets within a second, twice a minute.
func (b *box) clientsOfASlowLimit(floodRate, scale int) (first, steady outcome) {
	flood, visitors := spoofed(floodRate, udp(client4, 53)), b.visitors(2*scale, 1, 0)
	regulars := &stream{rate: 3 * scale, packet: func(n int) frame.Packet {
		return udp(nth(clients, n/(3*scale)%30*scale+n%scale), 53)
	}}
	b.play(15*time.Second, flood)
	b.play(45*time.Second, flood, visitors.stream, regulars)
	return visitors.served[0], regulars.outcome
}

// The tables here have their default sizes.
func BenchmarkSlowLimit(bench *testing.B) {
	for _, c := range []struct{ name, capacity string }{{"with a capacity", "capacity: [{rate: 100k/s}]\n"}, {"alone", ""}} {
		bench.Run(c.name, func(bench *testing.B) {
			for b := openBox(bench); bench.Loop(); {
				b.start(c.capacity + limited("{rate: 10/min}"))
				first, steady := b.clientsOfASlowLimit(80_000, 30)
				first.report(bench, 95, "first-packets")
				steady.report(bench, 95, "kept")
			}
		})
	}
}

func TestFloodAtOneOf4000DestinationsSparesTheRest(t *testing.T) {
	b := newBox(t)
	for _, customer := range []func(n int) netip.Addr{
		func(n int) netip.Addr { return ipv4(10<<24 | uint32(n)) },
		func(n int) netip.Addr { return ipv6(0x20010db8<<32|uint64(n), 1) },
	} {
		b.start(limited("{per: destination, rate: 200/s}"))
		random, victim := seeded(1), customer(0)
		visit := func(to netip.Addr) frame.Packet { return frame.UDP(forgedSource(random, to.Is6()), to, 53) }
		others := &stream{rate: 4000, packet: func(n int) frame.Packet { return visit(customer(1 + n%3999)) }}
		regular := repeating(20, visit(victim))
		flood := &stream{rate: sized(20_000, 2000), packet: func(n int) frame.Packet {
			if victim.Is6() { // any address of the /64
				return visit(ipv6(0x20010db8<<32, uint64(n)))
			}
			return visit(victim)
		}}
		b.play(2*time.Second, regular)
		b.play(sized(2*time.Second, time.Second), flood, others, regular)
		others.expectAtLeast(t, 100, "visitors to the others")
		regular.expectKept(t, "the victim's known client")
		expectHeld(t, flood.passed+regular.passed, 200, 200, sized(2*time.Second, time.Second))
		b.offer(flood.packet(0), 100, 0)
		b.expect(flood.packet(0), maps.Destination)
	}
}
