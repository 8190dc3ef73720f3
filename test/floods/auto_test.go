package floods

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const (
	auto = "capacity: auto"
	// The agent and the program take about this long to learn what is usual.
	warmUp = 4 * time.Second
	// roomy lets a test's server ride out the pauses of a busy machine.
	roomy = 1 << 20
)

func TestCapacityAuto(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"flooded": floodedServer, "container": floodedContainer, "listener": floodedListener, "bots": botsAtASite,
		"coping": copingServer, "slowed": slowedServer, "neighbours": troubledNeighbours, "long polls": longPolls, "unseen": unseenPorts,
		"tunnel": floodedBehindTun, "starved agent": starvedAgent,
	})
}

// protection is what a flooded server's users get, each as a share of the best.
type protection struct{ answered, busy, download float64 }

// isEnough leaves room for a busy machine, and for clients that chance sends to one worker.
// BenchmarkAuto has the exact figures.
func (p protection) isEnough() bool { return p.answered >= 0.95 && p.busy >= 0.55 }

// protectionUnder floods a server at 15 times its speed, and measures from the third second on.
func (r *rig) protectionUnder(speed int, served func() int64, length time.Duration) protection {
	const settling, downloadRate = 2 * time.Second, 1_000_000
	known, downloaded := r.startClients(20, 100), r.startTransfer(false, downloadRate)
	time.Sleep(warmUp)
	r.forge(15*speed, settling+length+20*time.Second)
	download := rateOf(downloaded.Load)
	time.Sleep(settling)
	serving := rateOf(served)
	return protection{known.answeredIn(length), serving() / float64(speed), download() / downloadRate}
}

func floodedServer(t *testing.T) {
	r := newRig(t)
	server := r.startEcho(400, 0)
	r.startAgent(auto)
	got := r.protectionUnder(400, server.answered.Load, 4*time.Second)
	if t.Logf("%+v", got); !got.isEnough() {
		t.Fail()
	}
	if page := r.server.Run(t, "status"); !strings.Contains(page, "holding udp/53 at 192.0.2.1 to") || !strings.Contains(page, "receive buffer overflowed") {
		t.Errorf("status lacks the hold or its evidence:\n%s", page)
	}
	likeTheFlood, source := fmt.Sprintf("--source-port 40000 --length %d --dns-name nothing.test", 28+len(query)), netip.MustParseAddr("10.1.2.3")
	testbed.Eventually(t, "why to blame the hold", func() bool {
		source = source.Next() // some sources are lucky, and pass
		answer := r.server.Run(t, strings.Fields("why "+source.String()+" "+likeTheFlood)...)
		return strings.Contains(strings.Join(strings.Fields(answer), " "), "no room in the automatic capacity, which holds udp/53 at 192.0.2.1 to")
	})

	r.stopAgent(syscall.SIGKILL)
	time.Sleep(3500 * time.Millisecond)
	dropped := r.status().Dropped
	time.Sleep(300 * time.Millisecond)
	if now := r.status().Dropped; now != dropped {
		t.Errorf("with the agent dead, drops went from %v to %v", dropped, now)
	}
	testbed.Eventually(t, "status to miss the agent", func() bool {
		time.Sleep(200 * time.Millisecond)
		return strings.Contains(r.server.Run(t, "status"), "no agent is running")
	})
}

// starvedAgent stops the agent, as a flood does that leaves programs no CPU.
func starvedAgent(t *testing.T) {
	r := newRig(t)
	r.startEcho(20_000, 64*roomy)
	r.startAgent(auto)
	known := r.startClients(20, 100)
	time.Sleep(warmUp)
	testbed.Check(t, r.agent.Process.Signal(syscall.SIGSTOP))
	time.Sleep(time.Second)
	if dropped := r.status().Dropped.Packets; dropped > 0 {
		t.Errorf("%d packets of the usual traffic were dropped", dropped)
	}
	r.forge(30_000, time.Second)
	if answered := known.answeredIn(time.Second); answered < 0.95 || r.status().Dropped.Packets == 0 {
		t.Errorf("%.2f of known clients were answered, and the status is %+v", answered, r.status())
	}
}

func copingServer(t *testing.T) {
	r := newRig(t)
	r.startEcho(20_000, 64*roomy)
	r.startAgent(auto)
	uploaded := r.startTransfer(true, 50_000_000)
	time.Sleep(4 * time.Second)
	if strings.Contains(r.log(), "flood") {
		t.Error("an upload counts as a flood")
	}
	r.forge(5000, 4*time.Second).Wait()
	if s := r.status(); s.Dropped.Packets > 0 || s.AutoCapacity == nil || len(s.AutoCapacity.Holds) > 0 || uploaded.Load() < 100_000_000 {
		t.Errorf("status %+v after an upload of %d bytes", s, uploaded.Load())
	}
	r.awaitLog(`msg="flood began"`)
}

// startContainer makes a namespace behind a bridge, and sends the server's UDP port to its port 5353.
func (r *rig) startContainer() *lab.Namespace {
	container, err := testbed.Lab(r.t).Namespace()
	testbed.Check(r.t, err)
	testbed.Check(r.t, lab.Veth(r.server.Namespace, "port0", container, lab.Interface))
	testbed.Check(r.t, container.AddAddress(lab.Interface, netip.MustParsePrefix("172.17.0.2/16")))
	testbed.Check(r.t, container.SetGateway(netip.MustParseAddr("172.17.0.1")))
	testbed.Check(r.t, r.server.Set("ipv4/ip_forward", "1"))
	r.shell(r.server, `ip link add docker0 up type bridge; ip link set port0 master docker0; ip address add 172.17.0.1/16 dev docker0
		nft 'table ip nat { chain in { type nat hook prerouting priority dstnat; iifname eth0 udp dport 53 dnat to 172.17.0.2:5353; }; }'`)
	process := container.Command("sleep", "600")
	testbed.Check(r.t, process.Start())
	r.t.Cleanup(func() { _ = process.Process.Kill(); _ = process.Wait() })
	return container
}

func (r *rig) shell(host *testbed.Host, script string) {
	if output, err := host.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// floodedContainer has four workers, which start after the agent. An idle socket has the host's port, as Docker's proxy does.
func floodedContainer(t *testing.T) {
	r := newRig(t)
	r.startEcho(1000, 0)
	r.startAgent(auto)
	server := r.startEchoAt(r.startContainer(), ":5353", 4, 400, 0)
	got := r.protectionUnder(400, server.answered.Load, 4*time.Second)
	if t.Logf("%+v", got); !got.isEnough() {
		t.Fail()
	}
}

func (r *rig) wantCalm() {
	r.t.Helper()
	if s, incidents := r.status(), r.incidents(); s.Dropped.Packets > 0 || len(incidents) > 0 {
		r.t.Errorf("%d packets were dropped, and there are %d incidents", s.Dropped.Packets, len(incidents))
	}
}

func slowedServer(t *testing.T) {
	r := newRig(t)
	server := r.startEcho(2000, 0)
	r.startAgent(auto)
	r.startClients(20, 400)
	time.Sleep(warmUp)
	for _, speed := range []int64{40, 2000, 0, 2000} {
		server.speed.Store(speed)
		time.Sleep(2 * time.Second)
	}
	r.wantCalm()
}

// troubledNeighbours share a healthy server's port: one is hung, and the host itself overflows another.
func troubledNeighbours(t *testing.T) {
	r := newRig(t)
	other := netip.MustParseAddr("192.0.2.50")
	testbed.Check(t, r.server.AddAddress(lab.Interface, netip.PrefixFrom(other, 24)))
	r.startEchoAt(r.server.Namespace, "192.0.2.1:53", 1, 2000, roomy)
	r.startEchoAt(r.server.Namespace, "192.0.2.50:53", 1, 0, 0)
	r.startEchoAt(r.server.Namespace, "[::]:53", 1, 50, 0)
	r.startAgent(auto)
	var local net.Conn
	r.server.In(t, func() (err error) { local, err = net.Dial("udp", "[::1]:53"); return err })
	r.background(local, func() {
		for ; t.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
			_, _ = local.Write(query) // most are lost
		}
	})
	toHung := r.client.UDP(r.server.Host, port)
	toHung.Destination = other
	r.client.StartFlood(t, lab.Flood{Packet: toHung, Rate: 500, For: 30 * time.Second})
	r.startClients(20, 400)
	time.Sleep(7 * time.Second)
	r.wantCalm()
	testbed.Eventually(t, "status to name the hung server", func() bool {
		return strings.Contains(r.server.Run(t, "status"), "udp/53 at 192.0.2.50 is falling behind")
	})
}

// unseenPorts are another machine's, and a container's that the agent may not enter.
func unseenPorts(t *testing.T) {
	r := newRig(t)
	r.startEchoAt(r.startContainer(), ":5353", 1, 1000, 0)
	r.launcher = []string{"setpriv", "--bounding-set=-sys_admin", "--inh-caps=-all"}
	r.startAgent(auto)
	toGuest := r.client.UDP(r.server.Host, 7777)
	toGuest.Destination = netip.MustParseAddr("198.51.100.9")
	r.client.StartFlood(t, lab.Flood{Packet: toGuest, Rate: 100, For: time.Minute})
	r.startClients(2, 100)
	for _, command := range []string{"status", "doctor"} {
		testbed.Eventually(t, command+" to name the ports", func() bool {
			time.Sleep(200 * time.Millisecond)
			page := strings.Join(strings.Fields(r.server.Try(t, command).Stdout), " ")
			return strings.Contains(page, "cannot see udp/7777 at 198.51.100.9") && !strings.Contains(page, "copes") &&
				strings.Contains(page, "cannot see udp/53 at 192.0.2.1: it may be in a container, and looking there takes CAP_SYS_ADMIN")
		})
	}
}

// floodedListener has real connections come faster than they are accepted.
func floodedListener(t *testing.T) {
	r := newRig(t)
	testbed.Check(t, r.server.Set("core/somaxconn", "32"))
	var listener net.Listener
	r.server.In(t, func() (err error) { listener, err = net.Listen("tcp", ":80"); return err })
	r.background(listener, func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
			time.Sleep(20 * time.Millisecond)
		}
	})
	r.startAgent(auto)

	connect := func(pause time.Duration, done func(i int) bool) {
		r.client.In(t, func() error {
			for i := 0; !done(i); i++ {
				fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, 0)
				if err != nil {
					return err
				}
				_ = syscall.Connect(fd, &syscall.SockaddrInet4{Addr: r.server.IPv4.As4(), Port: 80}) // it is in progress
				time.Sleep(pause)
				_ = syscall.Close(fd)
			}
			return nil
		})
	}
	connect(100*time.Millisecond, func(i int) bool { return i == 40 })

	// SYN cookies let the kernel cope with forged attempts.
	syn := r.client.Address(r.server.Host, frame.TCP(r.client.IPv4, r.server.IPv4, 80, frame.SYN))
	r.client.Blast(t, lab.Flood{Packet: syn, Sources: lab.Forged4, Rate: 1000, For: 3 * time.Second})
	if dropped := r.status().Dropped.Packets; dropped > 0 {
		t.Errorf("%d packets were dropped while the listener coped", dropped)
	}
	connect(2*time.Millisecond, func(i int) bool { return i == 6000 || i%100 == 0 && strings.Contains(r.log(), "msg=holding") })
	r.awaitLog(`service="new connections to tcp/80 at 192.0.2.1"`)
}
