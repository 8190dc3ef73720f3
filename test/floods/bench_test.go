package floods

import (
	"crypto/sha1"
	"encoding/base32"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// BenchmarkAuto floods servers at 15 times what they can answer, with no limiter and then with "capacity: auto".
func BenchmarkAuto(b *testing.B) {
	echoAt := func(speed, workers int) func(*rig) (int, func() int64) {
		return func(r *rig) (int, func() int64) {
			return speed, r.startEchoAt(r.server.Namespace, ":53", workers, speed, 0).answered.Load
		}
	}
	contained := func(r *rig) (int, func() int64) {
		return 1000, r.startEchoAt(r.startContainer(), ":5353", 1, 1000, 0).answered.Load
	}
	for _, server := range []struct {
		name  string
		start func(*rig) (speed int, served func() int64)
	}{{"1k", echoAt(1000, 1)}, {"container", contained}, {"workers", echoAt(1000, 4)}, {"10k", echoAt(10_000, 1)}, {"nsd", (*rig).startSlowNSD}} {
		withAndWithout(b, server.name, newRig, func(b *testing.B, r *rig, startLimiter func()) {
			speed, served := server.start(r)
			startLimiter()
			got := r.protectionUnder(speed, served, 8*time.Second)
			b.ReportMetric(float64(speed)*got.busy, "served/s")
			b.ReportMetric(100*got.answered, "%answered")
			b.ReportMetric(100*got.download, "%download")
		})
	}
}

func withAndWithout(b *testing.B, name string, newRig func(testing.TB) *rig, measure func(b *testing.B, r *rig, startLimiter func())) {
	for _, limiter := range []string{"none", "auto"} {
		b.Run(name+"/"+limiter, func(b *testing.B) {
			r := newRig(b)
			b.ReportMetric(0, "ns/op")
			measure(b, r, func() {
				if limiter == "auto" {
					r.startAgent(auto)
				}
			})
		})
	}
}

// BenchmarkWeb has bots ask nginx for pages, from an application that makes 100 a second. It measures
// once the application has had the time to answer each bot's first request.
func BenchmarkWeb(b *testing.B) {
	for _, bots := range []int{300, 3000} {
		for name, keepAlive := range map[string]bool{"close": false, "keep-alive": true} {
			withAndWithout(b, fmt.Sprint(bots, "-", name), newRig, func(b *testing.B, r *rig, startLimiter func()) {
				site := r.startSite()
				startLimiter()
				got := site.underBots(bots, keepAlive, 10*time.Second)
				b.ReportMetric(100*got.regular, "%regular")
				b.ReportMetric(100*got.fresh, "%new")
				b.ReportMetric(got.pages, "pages/s")
			})
		}
	}
	withAndWithout(b, "crowd", newRig, func(b *testing.B, r *rig, startLimiter func()) {
		site := r.startSite()
		startLimiter()
		site.visit(10, warmUp, site.stranger)
		made := rateOf(site.made.Load)
		const crowd, length = 300, 15 * time.Second
		b.ReportMetric(crowd*site.visit(crowd, length, site.stranger), "pages-in-3s/s")
		b.ReportMetric(made(), "pages/s")
	})
}

// BenchmarkIdle reports the agent's share of a core beside many sockets, with a little traffic.
func BenchmarkIdle(b *testing.B) {
	const sockets, each, length = 50_000, 2000, 20 * time.Second
	r := newRig(b)
	r.startEcho(1000, 0)
	for first := 0; first < sockets; first += each {
		r.holdSockets(10_000+first, each)
	}
	r.startAgent(auto)
	r.startClients(2, 200)
	time.Sleep(5 * time.Second)
	process, err := procfs.NewProc(r.agent.Process.Pid)
	testbed.Check(b, err)
	ticks := rateOf(func() int64 {
		stat, err := process.Stat()
		testbed.Check(b, err)
		return int64(stat.UTime + stat.STime)
	})
	time.Sleep(length)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ticks(), "%core")
}

// holdSockets gives UDP sockets to another process, since one may not have many.
func (r *rig) holdSockets(firstPort, count int) {
	holder := r.server.Command("sleep", "600")
	r.server.In(r.t, func() error {
		for i := range count {
			fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			holder.ExtraFiles = append(holder.ExtraFiles, os.NewFile(uintptr(fd), "socket"))
			if err := syscall.Bind(fd, &syscall.SockaddrInet4{Port: firstPort + i}); err != nil {
				return err
			}
		}
		return nil
	})
	testbed.Check(r.t, holder.Start())
	r.t.Cleanup(func() { _ = holder.Process.Kill(); _ = holder.Wait() })
	for _, file := range holder.ExtraFiles {
		_ = file.Close()
	}
}

// BenchmarkRecovery has a server stand still for ten seconds while it is held under a
// flood, and reports what its known clients get from five seconds after it goes on.
func BenchmarkRecovery(b *testing.B) {
	const speed, pause = 1000, 10 * time.Second
	r := newRig(b)
	server := r.startEcho(speed, 0)
	r.startAgent(auto)
	known := r.startClients(20, 200)
	time.Sleep(warmUp)
	r.forge(15*speed, time.Minute)
	r.awaitLog("msg=holding")
	time.Sleep(5 * time.Second)
	server.speed.Store(0)
	time.Sleep(pause)
	server.speed.Store(speed)
	time.Sleep(5 * time.Second)
	serving := rateOf(server.answered.Load)
	answered := known.answeredIn(5 * time.Second)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*answered, "%answered")
	b.ReportMetric(100*serving()/speed, "%busy")
	if answered < 0.99 {
		b.Errorf("%.3f answered", answered)
	}
}

// BenchmarkIncident reports how long after a flood's first packet a webhook hears of
// it. The flood must be one incident, whether it is steady or in pulses.
func BenchmarkIncident(b *testing.B) {
	for _, c := range []struct {
		name          string
		pulses        int
		length, pause time.Duration
	}{{"steady", 1, 30 * time.Second, 0}, {"pulses", 4, 5 * time.Second, 10 * time.Second}} {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b)
			url, next := r.startWebhook()
			r.startAgent("rules: [{name: default, limits: [{rate: 1000/s}]}]", "--notify", url)
			time.Sleep(warmUp)
			start, flood := time.Now(), r.forge(20_000, c.length)
			began, took := next(), time.Since(start)
			for flood.Wait(); c.pulses > 1; c.pulses-- {
				time.Sleep(c.pause)
				r.forge(20_000, c.length).Wait()
			}
			r.stopAgent(syscall.SIGTERM)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took.Seconds(), "s-to-message")
			if all := r.incidents(); len(all) != 1 || began.Event != "flood_began" || took > 5*time.Second {
				b.Errorf("%s came after %s, and the incidents are %+v", began.Event, took, all)
			}
		})
	}
}

// startSlowNSD serves a zone in which each answer takes many NSEC3 hashes, so
// that one machine can send 15 times what nsd answers. It measures that speed.
func (r *rig) startSlowNSD() (speed int, served func() int64) {
	const iterations = 1000
	hash := sha1.Sum([]byte("\x04test\x00"))
	for range iterations {
		hash = sha1.Sum(hash[:])
	}
	nsd := r.startNSD(fmt.Sprintf(`$ORIGIN test.
$TTL 60
@ SOA ns hostmaster 1 60 60 60 60
@ NS ns
@ DNSKEY 257 3 13 AAAA
@ NSEC3PARAM 1 0 %[1]d -
* A 192.0.2.99
@ RRSIG SOA 13 1 60 20400101000000 20200101000000 1 test. AAAA
@ RRSIG DNSKEY 13 1 60 20400101000000 20200101000000 1 test. AAAA
%[2]s NSEC3 1 0 %[1]d - %[2]s NS SOA RRSIG DNSKEY NSEC3PARAM
`, iterations, base32.HexEncoding.EncodeToString(hash[:])))
	process, err := procfs.NewProc(nsd.Process.Pid)
	testbed.Check(r.t, err)
	served = func() int64 {
		counters, err := process.Snmp()
		testbed.Check(r.t, err)
		return int64(*counters.Udp.InDatagrams)
	}
	flood := r.forge(30_000, time.Minute)
	testbed.Eventually(r.t, "nsd to answer", func() bool { return served() > 1000 })
	answering := rateOf(served)
	time.Sleep(3 * time.Second)
	speed = int(answering())
	flood.Stop()
	return speed, served
}

// startNSD serves the zone "test".
func (r *rig) startNSD(records string) *lab.Cmd {
	zone := r.write("zone", records)
	nsd := r.launch("nsd", "-d", "-c", r.write("nsd.conf", fmt.Sprintf(`server:
  username: ""
  database: ""
  pidfile: ""
  xfrdfile: ""
  zonelistfile: %[1]s/list
  xfrdir: %[1]s
  logfile: %[1]s/log
  rrl-ratelimit: 0
remote-control:
  control-enable: no
zone:
  name: test
  zonefile: %[2]s
`, filepath.Dir(zone), zone)))
	testbed.Check(r.t, nsd.Start())
	r.t.Cleanup(func() { _ = nsd.Process.Signal(syscall.SIGTERM); _ = nsd.Wait() })
	return nsd
}
