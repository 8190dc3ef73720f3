package floods

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// site is nginx before an application that makes 100 pages a second, and its clients.
type site struct {
	*rig
	made      atomic.Int64
	strangers atomic.Uint32
	clients   sync.WaitGroup
}

const nginxConfig = `daemon off; master_process off; pid %[1]s/pid; error_log %[1]s/log;
worker_rlimit_nofile 20000;
events { worker_connections 16000; }
http {
	access_log off;
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	keepalive_requests 1000000;
	server { listen 80 backlog=4096; %[2]s }
}`

func (r *rig) startNginx(locations string) {
	folder := r.t.TempDir()
	nginx := r.launch("nginx", "-e", folder+"/log", "-c", r.write("nginx.conf", fmt.Sprintf(nginxConfig, folder, locations)))
	testbed.Check(r.t, nginx.Start())
	r.t.Cleanup(func() { _ = nginx.Process.Kill(); _ = nginx.Wait() })
	testbed.Eventually(r.t, "nginx to serve", func() bool { return r.fetch(r.client.IPv4, "/", time.Second, false) })
}

func (r *rig) startSite() *site {
	s := &site{rig: r}
	r.t.Cleanup(s.clients.Wait)
	r.shell(r.client, "ip route add local 100.64.0.0/10 dev lo")
	testbed.Check(r.t, r.server.LetXDPSend())
	var listener net.Listener
	r.server.In(r.t, func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:8000"); return err })
	application := &http.Server{Handler: s.application()}
	r.background(application, func() { _ = application.Serve(listener) })
	r.startNginx("location / { proxy_pass http://127.0.0.1:8000; }")
	return s
}

// application makes pages in turn, even for clients that have left. It answers a poll after three seconds.
func (s *site) application() http.HandlerFunc {
	var turn sync.Mutex
	var free time.Time
	return func(w http.ResponseWriter, request *http.Request) {
		wait := 3 * time.Second
		if request.URL.Path != "/poll" {
			turn.Lock()
			wait = max(time.Until(free), 0) + 10*time.Millisecond
			free = time.Now().Add(wait)
			turn.Unlock()
			defer s.made.Add(1)
		}
		select {
		case <-time.After(wait):
			_, _ = io.WriteString(w, "a page")
		case <-s.t.Context().Done():
		}
	}
}

// stranger returns an address that has not been used. Bots' and visitors' are scattered over one network.
func (s *site) stranger() netip.Addr {
	n := s.strangers.Add(1) * 2654435761
	return netip.AddrFrom4([4]byte{100, 64 | byte(n>>16)&63, byte(n >> 8), byte(n)})
}

// dial does not wait for the handshake, which would take a thread for each client.
func (r *rig) dial(from netip.Addr) *os.File {
	var fd int
	if err := r.client.Do(func() (err error) {
		if fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		return syscall.Bind(fd, &syscall.SockaddrInet4{Addr: from.As4()})
	}); err != nil {
		r.t.Error(err)
	}
	_ = syscall.Connect(fd, &syscall.SockaddrInet4{Addr: r.server.IPv4.As4(), Port: 80}) // it is in progress
	return os.NewFile(uintptr(fd), "connection")
}

// fetch reports whether a page came in time. With keepAlive it asks again and again, until one does not.
func (r *rig) fetch(from netip.Addr, path string, patience time.Duration, keepAlive bool) bool {
	conn := r.dial(from)
	defer conn.Close()
	defer context.AfterFunc(r.t.Context(), func() { _ = conn.Close() })()
	for reader := bufio.NewReader(conn); ; {
		_ = conn.SetDeadline(time.Now().Add(patience)) // if it fails, so does the read
		_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: site\r\nAccept-Encoding: gzip\r\n\r\n", path)
		response, err := http.ReadResponse(reader, nil)
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
			return false
		}
		if !keepAlive {
			return true
		}
	}
}

// startBots has each bot ask for a page as soon as it has the last.
func (s *site) startBots(count int, path string, keepAlive bool) {
	for range count {
		from := s.stranger()
		s.clients.Go(func() {
			for time.Sleep(rand.N(time.Second)); s.t.Context().Err() == nil; {
				if !s.fetch(from, path, time.Minute, keepAlive) {
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
}

// visit has visitors come at a rate, and returns the share that got their page within three seconds.
func (s *site) visit(rate int, length time.Duration, from func() netip.Addr) float64 {
	var visitors sync.WaitGroup
	var served atomic.Int64
	count, start := int(length.Seconds())*rate, time.Now()
	for i := range count {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		address := from()
		visitors.Go(func() {
			if s.fetch(address, "/", 3*time.Second, false) {
				served.Add(1)
			}
		})
	}
	visitors.Wait()
	return float64(served.Load()) / float64(count)
}

// visits is the share of regular and of new visitors that were served, and the pages made in a second.
type visits struct{ regular, fresh, pages float64 }

func (s *site) underBots(bots int, keepAlive bool, length time.Duration) visits {
	var regulars []netip.Addr
	for range 10 {
		regulars = append(regulars, s.stranger())
	}
	regular := func() netip.Addr { regulars = append(regulars[1:], regulars[0]); return regulars[0] }
	visitors := func(length time.Duration) (got visits) {
		var both sync.WaitGroup
		made := rateOf(s.made.Load)
		both.Go(func() { got.regular = s.visit(5, length, regular) })
		got.fresh = s.visit(5, length, s.stranger)
		both.Wait()
		got.pages = made()
		return got
	}
	visitors(2 * warmUp)
	s.startBots(bots, "/", keepAlive)
	visitors(time.Duration(2+bots/80) * time.Second)
	return visitors(length)
}

func botsAtASite(t *testing.T) {
	s := newRig(t).startSite()
	s.startAgent(auto)
	got := s.underBots(400, true, 6*time.Second)
	if t.Logf("%+v", got); got.regular < 0.8 || got.fresh < 0.8 || got.pages < 70 {
		t.Fail()
	}
	s.awaitLog(`service="requests to tcp/80 at 192.0.2.1"`)
}

func longPolls(t *testing.T) {
	s := newRig(t).startSite()
	s.startAgent(auto)
	s.visit(5, warmUp, s.stranger)
	s.startBots(200, "/poll", true)
	s.startTransfer(false, 1_000_000)
	s.visit(5, 10*time.Second, s.stranger)
	s.wantCalm()
}
