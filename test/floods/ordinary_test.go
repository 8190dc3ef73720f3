package floods

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// BenchmarkOrdinaryDay keeps a server's one core busy with real work, and reports its speed with
// "capacity: auto" and the agent as a share of its speed with no limiter. Veth copies each frame for
// any XDP program, which a card's driver does not. So it also gives the share beside an empty program.
func BenchmarkOrdinaryDay(b *testing.B) {
	for name, start := range map[string]func(*rig) (work func() float64){"nsd": (*rig).busyNSD, "nginx": (*rig).busyNginx} {
		b.Run(name, func(b *testing.B) {
			const none, empty, limited, rounds = 0, 1, 2, 11
			var rigs [3]*rig
			var work [3]func() float64
			for i := range rigs {
				rigs[i] = newOneCoreRig(b)
				work[i] = start(rigs[i])
			}
			rigs[empty].attachEmptyProgram()
			rigs[limited].startAgent(auto)
			var speeds, loads, ofNone, ofEmpty []float64
			for range rounds {
				var speed [3]float64
				for _, i := range rand.Perm(len(rigs)) {
					rigs[limited].letAgentRun(i == limited)
					load := rigs[i].serverLoad()
					speed[i] = work[i]()
					loads = append(loads, load())
				}
				speeds, ofNone, ofEmpty = append(speeds, speed[none]), append(ofNone, speed[limited]/speed[none]), append(ofEmpty, speed[limited]/speed[empty])
			}
			rigs[limited].letAgentRun(true)
			if dropped := rigs[limited].status().Dropped.Packets; dropped > 0 {
				b.Errorf("%d packets were dropped", dropped)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(speeds), "served/s")
			b.ReportMetric(100*median(loads), "%busy")
			b.ReportMetric(100*median(ofNone), "%of-none")
			b.ReportMetric(100*median(ofEmpty), "%of-empty")
		})
	}
}

// letAgentRun stops the agent while it is another server's turn on the core.
func (r *rig) letAgentRun(run bool) {
	testbed.Check(r.t, r.agent.Process.Signal(map[bool]unix.Signal{true: unix.SIGCONT, false: unix.SIGSTOP}[run]))
	if run {
		time.Sleep(300 * time.Millisecond) // for it to put its standby hold off
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (r *rig) attachEmptyProgram() {
	const pass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, pass), asm.Return()}})
	testbed.Check(r.t, err)
	defer program.Close()
	r.server.In(r.t, func() error {
		attached, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: r.indexOf(r.server, lab.Interface)})
		if err == nil {
			r.t.Cleanup(func() { _ = attached.Close() })
		}
		return err
	})
}

func (r *rig) indexOf(host *testbed.Host, name string) int {
	device, err := host.Netlink.LinkByName(name)
	testbed.Check(r.t, err)
	return device.Attrs().Index
}

// busyNSD returns a function that keeps 224 queries from 1,000 resolvers under way for a second, and gives the answers.
func (r *rig) busyNSD() func() float64 {
	const window = 7 * batchSize // which the ring has room for
	r.startFastNSD()
	s, answers := r.newSender(r.queryPacket(), oneOf(addresses(1000, forgedAddress))), r.countAnswers()
	return func() (speed float64) {
		r.client.In(r.t, func() error {
			answering := rateOf(answers)
			for sent, start := answers(), time.Now(); time.Since(start) < time.Second; {
				if sent-answers() <= int64(window-batchSize) {
					sent += int64(batchSize - s.send(batchSize))
				}
			}
			speed = answering()
			return nil
		})
		return speed
	}
}

// countAnswers counts what the client receives, with a packet socket that is never read.
func (r *rig) countAnswers() func() int64 {
	fd := r.packetSocket(lab.Interface, unix.ETH_P_ALL)
	testbed.Check(r.t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0))
	testbed.Check(r.t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	var count int64
	return func() int64 {
		since, err := unix.GetsockoptTpacketStats(fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
		testbed.Check(r.t, err)
		count += int64(since.Packets)
		return count
	}
}

// busyNginx returns a function that has wrk fetch a small page over 200 kept connections for a second, and gives the pages.
func (r *rig) busyNginx() func() float64 {
	r.startNginx(`return 200 "a page";`)
	return func() float64 {
		output := r.client.Exec(r.t, "wrk -t 1 -c 200 -d 1s http://"+r.server.IPv4.String())
		speed, err := strconv.ParseFloat(regexp.MustCompile(`Requests/sec:\s*(\S+)`).FindStringSubmatch(output)[1], 64)
		testbed.Check(r.t, err)
		return speed
	}
}
