package fleet_test

import (
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
)

const third = 1.0 / 3

func TestTheFleetAdmitsItsLimit(t *testing.T) {
	t.Parallel()
	const length = 15 * time.Second
	even, skewed := []float64{5 * third, 5 * third, 5 * third}, []float64{4.5, 0.25, 0.25}
	for name, c := range map[string]struct {
		policy string
		load   []float64
	}{
		"rule, even":     {perRule, even},
		"rule, 90-5-5":   {perRule, skewed},
		"source, even":   {perSource, even},
		"source, 90-5-5": {perSource, skewed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t, c.policy)
			r.wantOneBucket("from the first packet", 0.1, func() {
				r.offer(c.load...)
				time.Sleep(length)
			})
		})
	}
}

// wantOneBucket compares what the fleet admits while a function runs with what a single bucket would.
func (r *rig) wantOneBucket(when string, tolerance float64, meanwhile func()) {
	r.t.Helper()
	burst := 1.0 // in seconds
	if len(r.floods) > 0 {
		burst = 0 // it is spent
	}
	onEach(r, func(s *server) int { return s.sink.Take().Total() })
	start := time.Now()
	meanwhile()
	r.offer()
	allowed := limit * (time.Since(start).Seconds() + burst)
	admitted := rates(onEach(r, func(s *server) float64 { return float64(s.sink.Take().Total()) / allowed }))
	r.t.Logf("%s the fleet admitted %.3f of what one bucket would: %.3f", when, admitted.total(), admitted)
	if math.Abs(admitted.total()-1) > tolerance {
		r.t.Errorf("that is more than %g off", tolerance)
	}
}

func TestTheBudgetFollowsTheLoad(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy  string
		sources netip.Prefix
	}{
		"rule":                {policy: perRule},
		"source":              {policy: perSource},
		"source behind NAT64": {perSource, netip.MustParsePrefix("64:ff9b::c633:6407/128")},
		"subnet, in bytes":    {"rules: [{name: app, ports: [9000], limits: [{per: subnet, rate: 18kB/s, fleet: true}]}]", netip.MustParsePrefix("198.51.100.0/24")},
		"capacity in bytes":   {"capacity: [{rate: 144kbit/s, fleet: true}]", lab.Forged4},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t, c.policy)
			r.offerFrom(c.sources, 4, 0, 0.2)
			r.settles("the load came", 0.8, 0, 0.2)
			r.offerFrom(c.sources, 0, 4, 0.2)
			r.settles("the load moved", 0, 0.8, 0.2)
		})
	}
}

// The servers share an address, as behind anycast.
func TestADestinationIsDivided(t *testing.T) {
	t.Parallel()
	r := startRig(t, "rules: [{name: app, ports: [9000], limits: [{per: destination, rate: 300/s, fleet: true}]}]")
	anycast := netip.MustParseAddr("192.0.2.100")
	for i, multiple := range []float64{4, 0.2} {
		s := r.servers[i]
		s.Exec(t, "ip address add "+anycast.String()+" dev lo")
		flood := lab.Flood{Packet: r.client.UDP(s.Host.Host, port), Sources: lab.Forged4, Rate: int(multiple * limit), For: time.Minute}
		flood.Packet.Destination = anycast
		r.client.StartFlood(t, flood)
	}
	r.settles("the load came", 0.8, 0.2, 0)
}

func TestForgedSourcesCostRedisNothing(t *testing.T) {
	t.Parallel()
	r := startRig(t, perSource)
	// Bytes are taken by the call, since a busy machine misses rounds.
	traffic := func() (bytesPerCall, callsPerSecond float64) {
		start := time.Now()
		r.redis.Do("CONFIG", "RESETSTAT")
		r.exchanges(24)
		calls := r.redis.Calls("evalsha")
		return r.redis.Info("total_net_input_bytes") / calls, calls / time.Since(start).Seconds()
	}
	idle, _ := traffic()
	r.offerFrom(lab.Forged4, 20, 20, 20)
	const rounds = 3 * 4 // a second, of three hosts
	if flooded, calls := traffic(); flooded > 1.25*idle || calls > 1.25*rounds {
		t.Errorf("under a forged flood Redis got %.1f calls a second of %.0f bytes; without one they have %.0f", calls, flooded, idle)
	}
}

func TestStatusAndMetricsShowTheExchange(t *testing.T) {
	t.Parallel()
	r := startRig(t, perRule)
	r.offer(3, 0.2, 0)
	r.eventually("status to show the demand and share of the busy host", func() bool {
		for _, h := range r.status().Hosts {
			if len(h.Shares) == 1 && (rates{h.Shares[0].Demand / limit, h.Shares[0].Fraction}).near(3, 0.8) {
				return !h.Silent && h.Policy == r.servers[0].status().Hash
			}
		}
		return false
	})
	r.run(0, "rule app: 300/s", "status")

	if age := r.servers[0].metric("fleet_last_exchange_age_seconds"); age <= 0 || age > 10 {
		t.Errorf("the last exchange is said to be %g s old", age)
	}
	if hosts := r.servers[0].metric("fleet_hosts"); hosts != 3 {
		t.Errorf("the metrics count %g hosts", hosts)
	}
}
