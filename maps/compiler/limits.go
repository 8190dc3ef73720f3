package compiler

import (
	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// scopeReasons gives each scope the reason under which its drops are counted.
var scopeReasons = map[policy.Per]uint8{
	policy.PerSource: bpf.ReasonSource, policy.PerSubnet: bpf.ReasonSubnet, policy.PerDestination: bpf.ReasonDestination,
	policy.PerDomain: bpf.ReasonDomain, policy.PerRule: bpf.ReasonRule, policy.PerHost: bpf.ReasonCapacity,
}

func (c *compiler) limit(index int, t priorities) {
	l, state, out := c.limits[index], &c.Limits[index], &c.out.Limits[index]
	table, algorithm := c.Tables[LimitKey(state.ID)], algorithms[l.Algorithm]
	*out = bpf.Limit{
		Table: table.hashed(), ID: table.ID, Index: uint16(index), Algorithm: algorithm.code, Reason: scopeReasons[l.Per],
		UnitCost: 1 << (state.Precision + bpf.TagBits), UnixOffset: c.UnixOffset, Flags: limitFlags(l), Labels: uint8(l.EffectiveLabels()),
	}
	for kind, length := range prefixLengths(l) {
		out.Masks[kind], out.Prefixes[kind] = bpf.Mask(length), uint8(length)
	}
	algorithm.compile(out, l, c.CPUs)
	state.TicksPerNs, state.Burst, state.Horizon = out.TicksPerNs, out.Burst, out.Horizon
	if algorithm.runningClock {
		c.setClock(state, out)
	}
	if IsRanked(l) && IsSingle(l) && !c.Simulated {
		batch(out, c.CPUs)
	}
	if IsRanked(l) {
		t.spread(out)
	}
}

func limitFlags(l policy.Limit) uint8 {
	flag, byDomain := bpf.Flag[uint8], l.Per == policy.PerDomain
	return flag(bpf.CountsBytes, l.Rate.Unit == policy.Bytes) | flag(bpf.IsRanked, IsRanked(l)) |
		flag(bpf.IsSingle, IsSingle(l)) | flag(bpf.IsFleet, l.Fleet) | flag(bpf.ByDestination, l.Per.Scope().ByDestination || byDomain) |
		flag(bpf.IsIntricate, byDomain || l.Fleet || l.Algorithm != policy.TokenBucket)
}

// prefixLengths returns how many bits pick the bucket, for each kind of address.
// An IPv6 address that is a source by itself, as behind NAT64, mostly ends in an
// IPv4 address, so the IPv4 prefix applies to its last 32 bits.
func prefixLengths(l policy.Limit) (lengths [bpf.AddressKinds]int) {
	if l.Per == policy.PerDomain {
		return [...]int{64, 64, 64, 64} // the whole hash, which stands in for an address
	}
	ipv4, ipv6 := l.EffectivePrefixes()
	lengths[0], lengths[bpf.IsIPv6], lengths[bpf.IsIPv6|bpf.IsOwnSource] = ipv4, ipv6, ipv6
	if scope := l.Per.Scope(); scope.HasTable() && !scope.ByDestination {
		lengths[bpf.IsIPv6|bpf.IsOwnSource] = 96 + ipv4
	}
	return lengths
}

// setClock starts a limit's clock where the one before it stood, so that what
// sources have spent stays spent.
func (c *compiler) setClock(state *Limit, out *bpf.Limit) {
	var start uint64
	if old := c.predecessor(state, c.Earlier); old != nil {
		start = old.clock(c.At) >> bpf.TagBits
		out.Horizon = max(out.Horizon, old.Horizon)
	}
	state.ClockOffset = start - state.TicksPerNs.Scale(c.At)
	out.ClockOffset = state.ClockOffset
}

// predecessor returns the latest earlier limit that used the same table.
func (g *Generation) predecessor(l *Limit, earlier []*Generation) *Limit {
	key := LimitKey(l.ID)
	for _, e := range earlier {
		if e.Tables[key].First == g.Tables[key].First {
			return e.limit(l.ID)
		}
	}
	return nil
}
