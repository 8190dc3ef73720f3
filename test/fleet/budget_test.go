package fleet_test

import (
	"context"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/lab"
	"github.com/xdplimit/xdplimit/internal/testbed"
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
			start := time.Now()
			r.offer(c.load...)
			time.Sleep(length)
			r.offer()
			allowed := limit * (time.Since(start).Seconds() + 1) // its burst is a second's worth
			admitted := rates(onEach(r, func(s *server) float64 { return float64(s.sink.Take().Total()) / allowed }))
			t.Logf("admitted %.3f of what one bucket would: %.3f", admitted.total(), admitted)
			if math.Abs(admitted.total()-1) > 0.1 {
				t.Error("that is more than a tenth off")
			}
		})
	}
}

func TestTheBudgetFollowsTheLoad(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy  string
		sources netip.Prefix
	}{
		"rule":              {policy: perRule},
		"source":            {policy: perSource},
		"subnet, in bytes":  {"rules: [{name: app, ports: [9000], limits: [{per: subnet, rate: 18kB/s, fleet: true}]}]", netip.MustParsePrefix("198.51.100.0/24")},
		"capacity in bytes": {"capacity: [{rate: 144kbit/s, fleet: true}]", lab.Forged4},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t, c.policy)
			r.offerFrom(c.sources, 4, 0, 0.2)
			r.settles("the load came", 4*time.Second, 0.8, 0, 0.2)
			r.offerFrom(c.sources, 0, 4, 0.2)
			time.Sleep(2 * time.Second)
			r.wantRates("two seconds after the load moved", 0, 0.8, 0.2)
		})
	}
}

func TestForgedSourcesCostRedisNothing(t *testing.T) {
	t.Parallel()
	r := startRig(t, perSource)
	bytesToRedis := func() float64 {
		before := r.redis.Info("total_net_input_bytes")
		time.Sleep(3 * time.Second)
		return r.redis.Info("total_net_input_bytes") - before
	}
	idle := bytesToRedis()
	r.offerFrom(lab.Forged4, 20, 20, 20)
	if flooded := bytesToRedis(); flooded > 1.25*idle {
		t.Errorf("Redis was sent %.0f bytes under a forged flood, and %.0f without", flooded, idle)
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

	var conn net.Conn
	r.servers[0].In(t, func() (err error) { conn, err = net.Dial("tcp", "127.0.0.1:9100"); return err })
	client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}}
	defer client.CloseIdleConnections()
	response, err := client.Get("http://127.0.0.1:9100/metrics")
	testbed.Check(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	testbed.Check(t, err)
	for _, want := range []string{"\nxdplimit_fleet_last_exchange_age_seconds ", "\nxdplimit_fleet_hosts 3\n"} {
		if !strings.Contains(string(metrics), want) {
			t.Errorf("the metrics lack %q", want)
		}
	}
}
