package bench

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const servicePort = 9000

var forged = netip.MustParsePrefix("100.64.0.0/10")

// contender limits each source to 1000/s and, if capped, all of them to 2000/s.
// The netfilter ones sit at the earliest hook that each has.
type contender struct {
	name  string
	start func(b *testing.B, server *testbed.Host, capped bool)
}

var contenders = []contender{
	{"none", func(*testing.B, *testbed.Host, bool) {}},
	{"nftables", func(b *testing.B, server *testbed.Host, capped bool) {
		rules := "udp dport 9000 update @sources { ip saddr limit rate over 1000/second burst 1000 packets } drop\n"
		if capped {
			rules += "udp dport 9000 limit rate over 2000/second burst 2000 packets drop\n"
		}
		file := filepath.Join(b.TempDir(), "meter.nft")
		testbed.Check(b, os.WriteFile(file, []byte(`table netdev bench {
			set sources { type ipv4_addr; size 100000; flags dynamic, timeout; timeout 2s; }
			chain in { type filter hook ingress device eth0 priority 0;
			`+rules+"}\n}\n"), 0o600))
		server.Exec(b, "nft -f "+file)
	}},
	{"hashlimit", func(b *testing.B, server *testbed.Host, capped bool) {
		const rule = "iptables -t raw -A PREROUTING -p udp --dport 9000 -j DROP -m hashlimit "
		server.Exec(b, rule+"--hashlimit-name sources --hashlimit-mode srcip --hashlimit-above 1000/sec --hashlimit-burst 1000 "+
			"--hashlimit-htable-size 100000 --hashlimit-htable-max 100000 --hashlimit-htable-expire 2000")
		if capped {
			server.Exec(b, rule+"--hashlimit-name all --hashlimit-above 2000/sec --hashlimit-burst 2000")
		}
	}},
	{"xdplimit", func(b *testing.B, server *testbed.Host, capped bool) {
		args := []string{"attach", "eth0", "--xdp", "native", "--rate", "1000/s"}
		if capped {
			args = append(args, "--capacity", "2000/s")
		}
		server.Run(b, args...)
	}},
}

// pair returns a server behind a contender. Every one receives through veth's
// NAPI ring, which XDP needs, so that they differ in the limiter alone.
func (c contender) pair(b *testing.B, capped bool) (server, client *testbed.Host) {
	server, client = testbed.Pair(b)
	server.Exec(b, "ethtool -K eth0 gro on", "ip route add "+forged.String()+" via "+client.IPv4.String())
	c.start(b, server, capped)
	return server, client
}

// sendingCost returns the nanoseconds that a packet takes from the sender's
// system call to its end, all of which runs on the sender's CPU.
func sendingCost(b *testing.B, client *testbed.Host, flood lab.Flood) (ns float64) {
	var group errgroup.Group
	group.Go(func() error {
		wire, err := client.Wire(lab.Interface)
		if err != nil {
			return err
		}
		defer wire.Close()
		if err := ownCPU(0); err != nil {
			return err
		}
		start := time.Now()
		sent, err := wire.Flood(context.Background(), flood)
		ns = float64(time.Since(start)) / float64(sent)
		return err
	})
	testbed.Check(b, group.Wait())
	return ns
}

// BenchmarkVethCost is a packet's whole cost over veth, behind each limiter and
// behind none. Where the flood passes, as forged sources do when each is under
// its limit, the difference is what the limiter adds. Elsewhere it is what
// dropping saves.
func BenchmarkVethCost(b *testing.B) {
	for _, c := range []struct {
		name    string
		sources netip.Prefix
		capped  bool
	}{{"one-source", netip.Prefix{}, false}, {"spoofed/passed", forged, false}, {"spoofed/capped", forged, true}} {
		b.Run(c.name, func(b *testing.B) {
			clients, floods := make([]*testbed.Host, len(contenders)), make([]lab.Flood, len(contenders))
			for i, contender := range contenders {
				var server *testbed.Host
				server, clients[i] = contender.pair(b, c.capped)
				server.Listen(b, servicePort)
				floods[i] = lab.Flood{Packet: clients[i].UDP(server.Host, servicePort), Sources: c.sources, For: 200 * time.Millisecond}
			}
			samples := make([][]float64, len(contenders))
			for range rounds {
				for i := range contenders {
					samples[i] = append(samples[i], sendingCost(b, clients[i], floods[i]))
				}
			}
			for i, contender := range contenders {
				report(b, median(samples[i]), contender.name+"-ns")
			}
		})
	}
}

// BenchmarkVethClient is the share of a real client's 100 packets a second that
// arrives while forged sources send 50 times the cap.
func BenchmarkVethClient(b *testing.B) {
	const packets, forgedEach, gap = 500, 1000, 10 * time.Millisecond
	for _, contender := range contenders[1:] {
		server, client := contender.pair(b, true)
		sink, packet := server.Listen(b, servicePort), client.UDP(server.Host, servicePort)
		client.Blast(b, lab.Flood{Packet: packet, Rate: 100, For: 2 * time.Second})
		sink.Take()

		wire, err := client.Wire(lab.Interface)
		testbed.Check(b, err)
		start := time.Now()
		for i := range packets {
			time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
			testbed.Check(b, wire.Send(amidForged(packet, forgedEach)...))
		}
		seconds, arrived := time.Since(start).Seconds(), sink.Take()
		wire.Close()
		report(b, 100*float64(arrived[client.IPv4])/packets, contender.name+"-%-kept",
			float64(arrived.Total())/seconds, contender.name+"-admitted/s")
	}
}

// amidForged hides a packet among forged ones. Sent apart, it would find the
// tokens that gather while the flood's sender rests.
func amidForged(packet frame.Packet, count int) [][]byte {
	frames := make([][]byte, count+1)
	for i := range frames {
		forgery := packet
		forgery.Source = netip.AddrFrom4([4]byte{100, byte(64 + rand.IntN(64)), byte(rand.Uint32()), byte(rand.Uint32())})
		frames[i] = forgery.Bytes()
	}
	frames[rand.IntN(len(frames))] = packet.Bytes()
	return frames
}
