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
			})
		}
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
