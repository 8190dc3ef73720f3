package compiler

import (
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

func compiledCapacity(t *testing.T, l policy.Limit, cpus int, rules ...policy.Rule) bpf.Limit {
	t.Helper()
	p, machine := policy.New(), Machine{CPUs: cpus}
	l.Per, l.Algorithm, l.Rate.Period = policy.PerHost, policy.TokenBucket, time.Second
	p.Capacity, p.Rules = []policy.Limit{l}, rules
	g, _, err := Plan(Setting{Policy: p}, machine, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	out := new(bpf.Generation)
	Compile(out, g, Takeover{Machine: machine, Serial: 1})
	return out.Limits[0]
}

func packets(rate, burst uint64) policy.Limit {
	return policy.Limit{Rate: policy.Rate{Count: rate, Unit: policy.Packets}, Burst: burst}
}

func TestBatchesComeOutOfTheBurst(t *testing.T) {
	for _, c := range []struct {
		limit policy.Limit
		cpus  int
		batch uint64
	}{
		{packets(79_000, 0), 2, 0},
		{packets(80_000, 0), 2, 4},
		{packets(80_000, 0), 256, 4},
		{packets(10_000_000, 0), 256, 500},
		{packets(10_000_000, 1_000_000), 256, 61},
		{packets(10_000_000, 1000), 256, 0},
		{policy.Limit{Rate: policy.Rate{Count: 1_250_000_000, Unit: policy.Bytes}}, 256, 62_500},
	} {
		got, burst := compiledCapacity(t, c.limit, c.cpus), c.limit.EffectiveBurst()
		held := c.batch * uint64(c.cpus)
		if got.Batch != c.batch*got.UnitCost || got.Burst != (burst-held)*got.UnitCost || held > burst/64 {
			t.Errorf("%+v on %d CPUs: batches of %d and a burst of %d, want %d and %d",
				c.limit, c.cpus, got.Batch/got.UnitCost, got.Burst/got.UnitCost, c.batch, burst-held)
		}
	}
}

func TestEachPriorityHasABandOfItsOwn(t *testing.T) {
	const whole = 1 << bpf.AllowanceBits
	got := compiledCapacity(t, packets(1000, 0), 2,
		policy.Rule{Name: "low", Priority: policy.Low, Conditions: policy.Conditions{Protocols: []int{policy.TCP}, Ports: []policy.PortRange{policy.Only(1)}}},
		policy.Rule{Name: "high", Priority: policy.High, Conditions: policy.Conditions{Ports: []policy.PortRange{policy.Only(2)}}})
	top := uint16(0)
	for _, band := range got.Bands[:bpf.PriorityAdmin] {
		if band.Bottom != top || band.Height == 0 {
			t.Errorf("the bands are %+v, want each to begin where the one below ends", got.Bands)
		}
		top += band.Height
	}
	if got.Bands[0].Height < whole/2 || top != whole-got.Bands[bpf.PriorityAdmin].Height%whole {
		t.Errorf("the bands are %+v, want at least half for the lowest, and the whole burst in use", got.Bands)
	}
}
