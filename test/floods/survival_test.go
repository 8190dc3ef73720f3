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
	newPatience        = 3 * time.Second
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
}

var sieges = []siege{{
	name: "nsd-forged", title: "nsd, forged queries a second", start: (*rig).startFastNSD, ask: (*rig).resolve, knownRate: 500,
	flood: framesFrom((*rig).queryPacket, forgedAddress), first: 64_000, rulesets: []string{"meters", "cap"},
}, {
	name: "nsd-bots", title: "nsd, queries a second from 5,000 bots", start: (*rig).startFastNSD, ask: (*rig).resolve, knownRate: 500,
	flood: framesFrom((*rig).queryPacket, oneOf(addresses(botCount, forgedAddress))), first: 64_000, rulesets: []string{"meters", "cap"},
}, {
	name: "nginx-forged", title: "nginx, forged SYNs a second", start: (*rig).startGzipSite, ask: (*rig).visit, knownRate: 100,
	flood: framesFrom((*rig).synPacket, forgedAddress), first: 100_000, rulesets: []string{"meters", "cap", "synproxy"},
}, {
	name: "nginx-bots", title: "nginx, requests a second from 5,000 bots", start: (*rig).startGzipSite, ask: (*rig).visit, knownRate: 100,
	flood: requestsFrom(oneOf(addresses(botCount, realAddress))), first: 512, rulesets: []string{"meters", "cap", "synproxy"},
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
			if got := run(ruleset, func(r *rig, known []netip.Addr) { r.loadRuleset(ruleset, known, int(0.75*max(p.none.sent, s.first))) }); got.sent > p.nftables.sent {
				p.nftables = got
			}
		}
		p.auto = run("auto", func(r *rig, _ []netip.Addr) { r.startAgent(auto) })
		chart = append(chart, p)
	}
	drawChart(b, chart)
}

// loadRuleset gives nftables the known clients, and a cap at three quarters of what the server can take.
// It runs nft on the server's CPU, since the kernel then sweeps the sets there.
func (r *rig) loadRuleset(name string, known []netip.Addr, limit int) {
	text, err := os.ReadFile("testdata/" + name + ".nft")
	testbed.Check(r.t, err)
	list := strings.Join(strings.Fields(strings.Trim(fmt.Sprint(known), "[]")), ", ")
	file := r.write("ruleset", strings.NewReplacer("KNOWN", list, "CAP", strconv.Itoa(limit)).Replace(string(text)))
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

// underWay is a siege whose clients have come for a while, and whose flood has begun.
type underWay struct {
	*rig
	known, fresh *arrivals
	flood        rising
}

func (s siege) begin(r *rig, regulars []netip.Addr, rate float64) *underWay {
	regular := inTurn(regulars)
	u := &underWay{
		rig:   r,
		known: r.startArrivals(s.knownRate, func() bool { return s.ask(r, regular(), time.Second) }),
		fresh: r.startArrivals(newRate, func() bool { return s.ask(r, realAddress(), newPatience) }),
	}
	time.Sleep(warmUp)
	ctx, stop := context.WithTimeout(r.t.Context(), 3*time.Minute)
	send := s.flood(r)
	var flooding sync.WaitGroup
	r.t.Cleanup(func() { stop(); flooding.Wait() })
	u.flood.rate.Store(int64(rate))
	flooding.Go(func() { send(ctx, &u.flood) })
	return u
}

// raise goes on until the clients have suffered twice in a row, or the sender can do no more.
func (s siege) raise(r *rig, regulars []netip.Addr) (best survival) {
	u := s.begin(r, regulars, s.first)
	for wanted, missed := s.first, 0; missed < 2; wanted *= stepUp {
		u.flood.rate.Store(int64(wanted))
		time.Sleep(settling)
		got := u.measure(measured)
		fmt.Println(got)
		spent := got.sent < wanted/stepUp
		if missed++; got.survived() {
			best.stumbles, best.senderSpent, missed = best.stumbles+missed-1, spent, 0
			if got.sent > best.sent {
				best.step = got
			}
		}
		if spent {
			break
		}
	}
	return best
}

// BenchmarkSudden goes from calm straight to a large flood, and counts its first ten seconds.
func BenchmarkSudden(b *testing.B) {
	for _, s := range sieges {
		withAndWithout(b, s.name, newOneCoreRig, func(b *testing.B, r *rig, startLimiter func()) {
			s.start(r)
			startLimiter()
			got := s.begin(r, addresses(20, realAddress), 8*s.first).measure(10 * time.Second)
			b.ReportMetric(got.sent, "flood/s")
			b.ReportMetric(100*got.known, "%known")
			b.ReportMetric(100*got.fresh, "%new")
		})
	}
}

func (u *underWay) measure(length time.Duration) step {
	sent, lost, load := rateOf(u.flood.sent.Load), rateOf(u.flood.lost.Load), u.serverLoad()
	knownShare, freshShare := u.known.watch(), u.fresh.watch()
	time.Sleep(length)
	s := step{sent: sent(), lost: lost() / sent(), load: load()}
	var both sync.WaitGroup
	both.Go(func() { s.known = knownShare() })
	s.fresh = freshShare()
	both.Wait()
	return s
}
