package floods

import (
	"crypto/sha1"
	"encoding/base32"
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/xdplimit/xdplimit/internal/testbed"
)

// BenchmarkAuto floods servers at 15 times what they can answer, with "capacity: auto" and with no limiter.
func BenchmarkAuto(b *testing.B) {
	echoAt := func(speed int) func(*rig) (int, func() int64) {
		return func(r *rig) (int, func() int64) { return speed, r.startEcho(speed, 0).answered.Load }
	}
	for _, server := range []struct {
		name  string
		start func(*rig) (speed int, served func() int64)
	}{{"1k", echoAt(1000)}, {"10k", echoAt(10_000)}, {"nsd", (*rig).startNSD}} {
		for _, limiter := range []string{"none", "auto"} {
			b.Run(server.name+"/"+limiter, func(b *testing.B) {
				r := newRig(b)
				speed, served := server.start(r)
				if limiter == "auto" {
					r.startAgent(auto)
				}
				got := r.protectionUnder(speed, served, 15*time.Second)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(speed), "speed/s")
				b.ReportMetric(100*got.answered, "%answered")
				b.ReportMetric(100*got.busy, "%busy")
				b.ReportMetric(100*got.download, "%download")
				if limiter == "auto" && !got.isEnough() {
					b.Errorf("%+v", got)
				}
			})
		}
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

// startNSD serves a zone in which denying a name takes many NSEC3 hashes, so
// that one machine can send 15 times what nsd answers. It measures that speed.
func (r *rig) startNSD() (speed int, served func() int64) {
	const iterations = 1000
	hash := sha1.Sum([]byte("\x04test\x00"))
	for range iterations {
		hash = sha1.Sum(hash[:])
	}
	zone := r.write("zone", fmt.Sprintf(`$ORIGIN test.
$TTL 60
@ SOA ns hostmaster 1 60 60 60 60
@ NS ns
@ DNSKEY 257 3 13 AAAA
@ NSEC3PARAM 1 0 %[1]d -
@ RRSIG SOA 13 1 60 20400101000000 20200101000000 1 test. AAAA
@ RRSIG DNSKEY 13 1 60 20400101000000 20200101000000 1 test. AAAA
%[2]s NSEC3 1 0 %[1]d - %[2]s NS SOA RRSIG DNSKEY NSEC3PARAM
`, iterations, base32.HexEncoding.EncodeToString(hash[:])))
	nsd := r.server.Command("nsd", "-d", "-c", r.write("nsd.conf", fmt.Sprintf(`server:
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
