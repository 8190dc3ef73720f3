package floods

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func randomName(zone string) string { return fmt.Sprintf("%07x.%s", rand.Uint32()>>4, zone) }

// askUnder makes a packet a query like the others here, for a random name.
func askUnder(zone string, p *frame.Packet) {
	name, _ := dns.ParseName(randomName(zone))
	p.Payload = append(dns.Question{Name: name, Type: dns.A}.Query(uint16(rand.Uint32())), query[dns.QuestionEnd(query):]...)
	binary.BigEndian.PutUint16(p.Payload[10:], 1) // the record of EDNS
	p.SourcePort = uint16(1024 + rand.IntN(64512))
}

// BenchmarkSubdomains has known resolvers pass on random subdomains at 10 times what the
// server can answer, and reports what becomes of their queries for another zone.
func BenchmarkSubdomains(b *testing.B) {
	const speed, resolvers = 2000, 20
	for name, policy := range map[string]string{"none": "rules: []", "auto": auto, "fixed": "capacity: [{rate: 1800/s}]"} {
		b.Run(name, func(b *testing.B) {
			r := newRig(b)
			r.startEcho(speed, 0)
			r.startAgent(policy)
			known := r.startClients(resolvers, 400)
			time.Sleep(2 * warmUp)
			r.client.StartFlood(b, lab.Flood{Packet: r.client.UDP(r.server.Host, port), Rate: 10 * speed, For: 20 * time.Second, Vary: func(p *frame.Packet) {
				askUnder("victim.test", p)
				p.Source = netip.AddrFrom4([4]byte{192, 0, 2, byte(100 + rand.IntN(resolvers))})
				p.SourcePort = 1024 + p.SourcePort%30_000 // no resolver's own socket must get the answer
			}})
			atFirst, then := known.answeredIn(3*time.Second), known.answeredIn(10*time.Second)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*atFirst, "%in-first-3s")
			b.ReportMetric(100*then, "%answered")
			if name != "none" && then < 0.99 {
				b.Errorf("%.3f answered", then)
			}
		})
	}
}

// BenchmarkTruncation floods nsd with forged queries at 10 times what it can answer, and once with as many SYNs.
// Real resolvers meanwhile look up new names, each query and connection from a new address.
func BenchmarkTruncation(b *testing.B) {
	for _, limiter := range []string{"drop", "truncate", "truncate-syns", "truncate-auto"} {
		b.Run(limiter, func(b *testing.B) {
			r := newRig(b)
			speed, _ := r.startSlowNSD()
			capacity := fmt.Sprintf("capacity: [{rate: %d/s}]", speed/2) // the flood's sender and the resolvers take CPU from nsd
			if limiter == "truncate-auto" {
				capacity = auto
			}
			r.client.Exec(b, "ethtool -K eth0 gro on tso off") // or a veth loses what XDP sends back
			r.startAgent(fmt.Sprintf("%s\nrules: [{name: dns, ports: [53], truncate: %t}]", capacity, limiter != "drop"))
			lookups := r.startResolvers()
			r.startClients(20, 100)
			time.Sleep(2 * warmUp)
			forged := r.client.UDP(r.server.Host, port)
			r.client.StartFlood(b, lab.Flood{Packet: forged, Sources: lab.Forged4, Rate: 10 * speed, For: time.Minute, Vary: func(p *frame.Packet) { askUnder("test", p) }})
			if forged.Protocol, forged.Flags = frame.ProtocolTCP, frame.SYN; limiter == "truncate-syns" {
				r.client.StartFlood(b, lab.Flood{Packet: forged, Sources: lab.Forged4, Rate: 10 * speed, For: time.Minute})
			}
			time.Sleep(warmUp)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(speed), "speed/s")
			for name, took := range timeLookups(lookups) {
				answered, _ := slices.BinarySearch(took, patience)
				b.ReportMetric(100*float64(answered)/float64(len(took)), "%"+name)
				b.ReportMetric(took[len(took)/2].Seconds(), "s-"+name)
				if limiter != "drop" && (answered < len(took)*99/100 || took[len(took)/2] > 300*time.Millisecond) {
					b.Errorf("%s: %d of %d were answered, in %s at the median", name, answered, len(took), took[len(took)/2])
				}
			}
			if b.Failed() {
				b.Log(r.server.Run(b, "status"), r.server.Exec(b, "ethtool -S eth0", "nstat"), r.client.Exec(b, "nstat"))
			}
		})
	}
}

const patience = 12 * time.Second

// lookup reports whether it found the name's address.
type lookup func(ctx context.Context, name string) bool

// timeLookups returns each resolver's times in order. A lookup that fails counts as taking all patience.
func timeLookups(lookups map[string]lookup) map[string][]time.Duration {
	const count, gap = 100, 100 * time.Millisecond
	times := map[string][]time.Duration{}
	var running sync.WaitGroup
	for name, find := range lookups {
		took := make([]time.Duration, count)
		times[name] = took
		for i := range took {
			running.Go(func() {
				time.Sleep(time.Duration(i) * gap)
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				defer cancel()
				start := time.Now()
				if took[i] = patience; find(ctx, randomName("test.")) {
					took[i] = time.Since(start)
				}
			})
		}
	}
	running.Wait()
	for _, took := range times {
		slices.Sort(took)
	}
	return times
}

// startResolvers runs them on the client, which has no route but to the server.
func (r *rig) startResolvers() map[string]lookup {
	r.hideBehindNewAddresses()
	dir, server := r.t.TempDir(), r.server.IPv4
	resolvConf := r.write("resolv.conf", fmt.Sprintf("nameserver %s\noptions edns0\n", server))
	return map[string]lookup{
		"unbound": r.startResolver(5301, "unbound", "-d", "-c", r.write("unbound.conf", fmt.Sprintf(`server:
  port: 5301
  username: ""
  chroot: ""
  pidfile: ""
  use-syslog: no
  do-ip6: no
  module-config: iterator
  local-zone: test. nodefault
stub-zone:
  name: test.
  stub-addr: %s
`, server))),
		"bind": r.startResolver(5302, "named", "-g", "-4", "-n", "1", "-c", r.write("named.conf", fmt.Sprintf(`
options { directory "%s"; pid-file none; session-keyfile none; listen-on port 5302 { 127.0.0.1; }; dnssec-validation no; };
controls { };
zone "test" { type static-stub; server-addresses { %s; }; };
`, dir, server))),
		"powerdns": r.startResolver(5303, "pdns_recursor", "--config-dir="+dir, "--socket-dir="+dir, "--local-port=5303", "--threads=1",
			"--disable-syslog", "--security-poll-suffix=", "--dnssec=process-no-validate", "--dont-query=", "--forward-zones=test="+server.String()),
		"glibc": func(_ context.Context, name string) bool {
			return r.client.Command("unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/resolv.conf && exec getent ahostsv4 "$1"`, resolvConf, name).Run() == nil
		},
	}
}

// hideBehindNewAddresses gives each of the resolvers' flows an address, and a /24, that the server has never seen.
func (r *rig) hideBehindNewAddresses() {
	addresses := make([]string, 4000)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("%d: 10.%d.%d.%d", i, i%256, (i/256*16+i)%256, 1+rand.IntN(254))
	}
	r.client.Exec(r.t, "nft -f "+r.write("nat", fmt.Sprintf(`table ip nat { chain out { type nat hook postrouting priority srcnat
		ip saddr %s th dport 53 snat to jhash th sport mod %d map { %s }
	}
}`, r.client.IPv4, len(addresses), strings.Join(addresses, ", "))))
}

func (r *rig) startResolver(port int, program string, args ...string) lookup {
	resolver := r.client.Command(program, args...)
	testbed.Check(r.t, resolver.Start())
	r.t.Cleanup(func() { _ = resolver.Process.Signal(syscall.SIGKILL); _ = resolver.Wait() })
	find := func(ctx context.Context, name string) (found bool) {
		var conn net.Conn
		if r.client.Do(func() (err error) { conn, err = net.Dial("udp", fmt.Sprint("127.0.0.1:", port)); return err }) != nil {
			return false
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		return hasAddress(conn, name)
	}
	testbed.Eventually(r.t, program+" to answer", func() bool {
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		return find(ctx, randomName("test."))
	})
	return find
}

// hasAddress asks a resolver once.
func hasAddress(resolver net.Conn, name string) bool {
	m := dnsmessage.Message{
		Header:    dnsmessage.Header{RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}
	packed, _ := m.Pack()
	_, _ = resolver.Write(packed) // the read fails too
	answer := make([]byte, 1500)
	n, err := resolver.Read(answer)
	return err == nil && m.Unpack(answer[:n]) == nil && len(m.Answers) > 0
}
