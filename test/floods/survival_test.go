package floods

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const (
	stepUp             = 1.25 // from one size of flood to the next
	settling, measured = 2500 * time.Millisecond, 3 * time.Second
	knownBar, newBar   = 0.99, 0.95
	botCount           = 5000
	newRate            = 50 // clients a second
)

// siege is a server, its clients, and a flood that looks like them.
type siege struct {
	name, title string
	start       func(r *rig)
	ask         func(r *rig, from netip.Addr, patience time.Duration) bool
	knownRate   int // of 20 clients together
	flood       attacker
	first       float64
	rulesets    []string // for nftables, in testdata
	handCap     int      // for cap.nft
}

var sieges = []siege{{
	name: "nsd-forged", title: "nsd, forged queries a second", start: (*rig).startFastNSD, ask: (*rig).resolve, knownRate: 500,
	flood: framesFrom((*rig).queryPacket, forgedAddress), first: 100_000, rulesets: []string{"meters", "cap"}, handCap: 130_000,
}, {
	name: "nsd-bots", title: "nsd, queries a second from 5,000 bots", start: (*rig).startFastNSD, ask: (*rig).resolve, knownRate: 500,
	flood: framesFrom((*rig).queryPacket, oneOf(addresses(botCount, forgedAddress))), first: 100_000, rulesets: []string{"meters", "cap"}, handCap: 130_000,
}, {
	name: "nginx-forged", title: "nginx, forged SYNs a second", start: (*rig).startGzipSite, ask: (*rig).visit, knownRate: 100,
	flood: framesFrom((*rig).synPacket, forgedAddress), first: 125_000, rulesets: []string{"meters", "cap", "synproxy"}, handCap: 180_000,
}, {
	name: "nginx-bots", title: "nginx, requests a second from 5,000 bots", start: (*rig).startGzipSite, ask: (*rig).visit, knownRate: 100,
	flood: requestsFrom(oneOf(addresses(botCount, realAddress))), first: 1000, rulesets: []string{"meters", "cap", "synproxy"}, handCap: 1100,
}}

// BenchmarkSurvival raises a flood at a server that has one core, and reports the largest at which
// 99% of known clients are served within a second, and 95% of new ones within three.
func BenchmarkSurvival(b *testing.B) {
	var chart []panel
	for _, s := range sieges {
		run := func(name string, defend func(r *rig, known []netip.Addr)) (got survival) {
			b.Run(s.name+"/"+name, func(b *testing.B) {
				r, known := newOneCoreRig(b), addresses(20, realAddress)
				s.start(r)
				defend(r, known)
				got = s.raise(r, known)
				got.report(b)
			})
			return got
		}
		p := panel{title: s.title, none: run("none", func(*rig, []netip.Addr) {})}
		for _, ruleset := range s.rulesets {
			if got := run(ruleset, func(r *rig, known []netip.Addr) { r.loadRuleset(ruleset, known, s.handCap) }); got.sent > p.nftables.sent {
				p.nftables = got
			}
		}
		p.auto = run("auto", func(r *rig, _ []netip.Addr) { r.startAgent(auto) })
		chart = append(chart, p)
	}
	drawChart(b, chart)
}

// loadRuleset runs nft on the server's CPU, since the kernel then sweeps the sets there.
func (r *rig) loadRuleset(name string, known []netip.Addr, handCap int) {
	text, err := os.ReadFile("testdata/" + name + ".nft")
	testbed.Check(r.t, err)
	list := strings.Join(strings.Fields(strings.Trim(fmt.Sprint(known), "[]")), ", ")
	file := r.write("ruleset", strings.NewReplacer("KNOWN", list, "CAP", strconv.Itoa(handCap)).Replace(string(text)))
	if output, err := r.launch("nft", "-f", file).CombinedOutput(); err != nil {
		r.t.Fatalf("%v: %s", err, output)
	}
	testbed.Check(r.t, r.server.Set("netfilter/nf_conntrack_tcp_loose", "0")) // as a SYN proxy needs
}

// step is what happened under one size of flood.
type step struct {
	sent         float64 // a second
	known, fresh float64 // the shares that were served
	lost         float64 // the share of the flood that the server's ring had no room for
	load         float64 // of the server's CPU
}

func (s step) survived() bool { return s.known >= knownBar && s.fresh >= newBar }

func (s step) String() string {
	return fmt.Sprintf("%8.0f/s: known %5.1f%%, new %5.1f%%, lost in the ring %4.1f%%, CPU %3.0f%%", s.sent, 100*s.known, 100*s.fresh, 100*s.lost, 100*s.load)
}

// survival is the largest step that was survived.
type survival struct {
	step
	stumbles    int  // smaller steps that were not
	senderSpent bool // no larger flood could be sent
}

func (s survival) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(s.sent, "flood/s")
	b.ReportMetric(1e9*s.load/max(s.sent, 1), "server-ns/each")
	b.ReportMetric(float64(s.stumbles), "smaller-steps-missed")
	if s.senderSpent {
		fmt.Println("The sender ran out first.")
	}
}

// raise goes on until the clients have suffered twice in a row, or the sender can do no more.
func (s siege) raise(r *rig, regulars []netip.Addr) (best survival) {
	regular := inTurn(regulars)
	known := r.startArrivals(s.knownRate, func() bool { return s.ask(r, regular(), time.Second) })
	fresh := r.startArrivals(newRate, func() bool { return s.ask(r, realAddress(), 3*time.Second) })
	time.Sleep(warmUp)

	ctx, stop := context.WithTimeout(r.t.Context(), 3*time.Minute)
	flood, send := new(rising), s.flood(r)
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer stop()
	flood.rate.Store(int64(s.first))
	flooding.Go(func() { send(ctx, flood) })
	for wanted, missed := s.first, 0; missed < 2; wanted *= stepUp {
		flood.rate.Store(int64(wanted))
		time.Sleep(settling)
		got := r.measureStep(flood, known, fresh)
		fmt.Println(got)
		spent := got.sent < wanted/stepUp
		if !got.survived() {
			missed++
		} else {
			best, missed = survival{got, best.stumbles + missed, spent}, 0
		}
		if spent {
			break
		}
	}
	return best
}

func (r *rig) measureStep(flood *rising, known, fresh *arrivals) step {
	sent, lost, load := rateOf(flood.sent.Load), rateOf(flood.lost.Load), r.serverLoad()
	knownShare, freshShare := known.watch(), fresh.watch()
	time.Sleep(measured)
	s := step{sent: sent(), lost: lost() / sent(), load: load()}
	var both sync.WaitGroup
	both.Go(func() { s.known = knownShare() })
	s.fresh = freshShare()
	both.Wait()
	return s
}
