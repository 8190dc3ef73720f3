package floods

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/lab"
	"github.com/xdplimit/xdplimit/internal/testbed"
)

const (
	auto = "capacity: auto"
	// Clients become known with two packets a second apart.
	warmUp = 3 * time.Second
	// roomy lets a test's server ride out the pauses of a busy machine.
	roomy = 1 << 20
)

func TestCapacityAuto(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"flooded": floodedServer, "coping": copingServer, "stuck": stuckServer, "slowed": slowedServer, "listener": floodedListener,
	})
}

// protection is what a flooded server's users get, each as a share of the best.
type protection struct{ answered, busy, download float64 }

func (p protection) isEnough() bool { return p.answered >= 0.99 && p.busy >= 0.7 && p.download >= 0.95 }

// protectionUnder floods a server at 15 times its speed, and measures from 9 s in.
func (r *rig) protectionUnder(speed int, served func() int64, length time.Duration) protection {
	const settling, downloadRate = 9 * time.Second, 5_000_000
	known, downloaded := r.startClients(20, 200), r.startTransfer(false, downloadRate)
	time.Sleep(warmUp)
	r.forge(15*speed, settling+length+10*time.Second)
	download := rateOf(downloaded.Load)
	time.Sleep(settling)
	serving := rateOf(served)
	return protection{known.answeredIn(length), serving() / float64(speed), download() / downloadRate}
}

func floodedServer(t *testing.T) {
	r := newRig(t)
	server := r.startEcho(1000, roomy)
	r.startAgent(auto)
	got := r.protectionUnder(1000, server.answered.Load, 4*time.Second)
	if t.Logf("%+v", got); !got.isEnough() {
		t.Fail()
	}
	if page := r.server.Run(t, "status"); !strings.Contains(page, "holding udp/53 to") || !strings.Contains(page, "receive buffer overflowed") {
		t.Errorf("status lacks the hold or its evidence:\n%s", page)
	}
	likeTheFlood := fmt.Sprintf("why 10.1.2.3 --source-port 40000 --length %d --payload %x", 28+len(query), query[:16])
	for _, question := range []string{"why 10.1.2.3 --port 53", likeTheFlood} {
		testbed.Eventually(t, question+" to name the hold", func() bool {
			return strings.Contains(strings.Join(strings.Fields(r.server.Run(t, strings.Fields(question)...)), " "), "which holds udp/53 to")
		})
	}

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

func copingServer(t *testing.T) {
	r := newRig(t)
	r.startEcho(20_000, 8*roomy)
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

func stuckServer(t *testing.T) {
	r := newRig(t)
	server := r.startEcho(2000, 0)
	r.startAgent(auto)
	known := r.startClients(20, 400)
	time.Sleep(warmUp)
	server.speed.Store(0)
	time.Sleep(4 * time.Second)
	server.speed.Store(2000)
	time.Sleep(time.Second)
	if answered, s := known.answeredIn(2*time.Second), r.status(); answered < 0.99 || s.Dropped.Packets > 0 {
		t.Errorf("%.3f answered, and %d packets dropped", answered, s.Dropped.Packets)
	}
}

func slowedServer(t *testing.T) {
	r := newRig(t)
	server := r.startEcho(2000, 0)
	r.startAgent(auto)
	known := r.startClients(20, 400)
	time.Sleep(warmUp)
	server.speed.Store(40)
	r.awaitLog("msg=holding")
	time.Sleep(2 * time.Second)
	server.speed.Store(2000)
	time.Sleep(5 * time.Second)
	if answered := known.answeredIn(2 * time.Second); answered < 0.99 {
		t.Errorf("%.3f answered", answered)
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

	// SYN cookies let the kernel cope with forged attempts.
	syn := r.client.Address(r.server.Host, frame.TCP(r.client.IPv4, r.server.IPv4, 80, frame.SYN))
	r.client.Blast(t, lab.Flood{Packet: syn, Sources: lab.Forged4, Rate: 3000, For: 3 * time.Second})
	if dropped := r.status().Dropped.Packets; dropped > 0 {
		t.Errorf("%d packets were dropped while the listener coped", dropped)
	}
	r.client.In(t, func() error {
		for i := 0; i < 6000 && (i%100 != 0 || !strings.Contains(r.log(), "msg=holding")); i++ {
			fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			_ = syscall.Connect(fd, &syscall.SockaddrInet4{Addr: r.server.IPv4.As4(), Port: 80}) // it is in progress
			time.Sleep(2 * time.Millisecond)
			_ = syscall.Close(fd)
		}
		return nil
	})
	r.awaitLog(`service="new connections to tcp/80"`)
}
