package floods

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// arrivals are clients that come at a steady rate until the test ends.
type arrivals struct {
	sync.Mutex
	group *cohort
}

type cohort struct {
	asking sync.WaitGroup
	came   int
	served atomic.Int64
}

func (r *rig) startArrivals(rate int, ask func() bool) *arrivals {
	a := &arrivals{group: new(cohort)}
	var all sync.WaitGroup
	r.t.Cleanup(all.Wait)
	all.Go(func() {
		for next := time.Now(); r.t.Context().Err() == nil; time.Sleep(time.Until(next)) {
			next = next.Add(time.Second / time.Duration(rate))
			a.Lock()
			c := a.group
			c.came++
			c.asking.Add(1)
			a.Unlock()
			all.Go(func() {
				defer c.asking.Done()
				if ask() {
					c.served.Add(1)
				}
			})
		}
	})
	return a
}

func (a *arrivals) swap() *cohort {
	a.Lock()
	defer a.Unlock()
	last := a.group
	a.group = new(cohort)
	return last
}

// watch returns a function that waits for those who have come since now, and gives the share that was served.
func (a *arrivals) watch() func() float64 {
	a.swap()
	return func() float64 {
		c := a.swap()
		c.asking.Wait()
		return float64(c.served.Load()) / float64(c.came)
	}
}

func addresses(count int, next func() netip.Addr) []netip.Addr {
	all := make([]netip.Addr, count)
	for i := range all {
		all[i] = next()
	}
	return all
}

func oneOf(all []netip.Addr) func() netip.Addr {
	return func() netip.Addr { return all[rand.N(len(all))] }
}

func inTurn(all []netip.Addr) func() netip.Addr {
	var turn atomic.Int64
	return func() netip.Addr { return all[int(turn.Add(1))%len(all)] }
}

func (r *rig) startFastNSD() {
	r.startNSD("$ORIGIN test.\n@ 60 SOA ns hostmaster 1 60 60 60 60\n")
	testbed.Eventually(r.t, "nsd to answer", func() bool { return r.resolve(r.client.IPv4, time.Second) })
}

// resolve asks once a second, and reports whether an answer came in time.
func (r *rig) resolve(from netip.Addr, patience time.Duration) bool {
	var conn *net.UDPConn
	if err := r.client.Do(func() (err error) {
		conn, err = net.DialUDP("udp", &net.UDPAddr{IP: from.AsSlice()}, net.UDPAddrFromAddrPort(netip.AddrPortFrom(r.server.IPv4, port)))
		return err
	}); err != nil {
		r.t.Error(err)
		return false
	}
	defer conn.Close()
	for range patience / time.Second {
		_ = conn.SetDeadline(time.Now().Add(time.Second)) // if it fails, so does the read
		_, _ = conn.Write(query)
		if _, err := conn.Read(make([]byte, 512)); err == nil {
			return true
		}
	}
	return false
}

// startGzipSite serves a page that nginx compresses for each request, which takes it about a millisecond.
func (r *rig) startGzipSite() {
	var page strings.Builder
	for i := range 12_000 {
		fmt.Fprintf(&page, "<li>item %d</li>\n", i%40)
	}
	r.startNginx("gzip on; gzip_comp_level 6; root " + filepath.Dir(r.write("index.html", page.String())) + ";")
}

func (r *rig) visit(from netip.Addr, patience time.Duration) bool {
	return r.fetch(from, "/", patience, false)
}
