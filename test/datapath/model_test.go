package datapath

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// facts are what a policy can ask about a packet.
type facts struct {
	from, to         netip.Addr
	protocol         int
	hasPorts, syn    bool
	sourcePort, port uint16
	length           int
}

// model is the manual in the plainest Go. It shares no logic with the product.
// Where the manual allows either verdict, it accepts both and follows the one given.
type model struct {
	*policy.Policy
	shed     policy.Priority
	sets     map[*policy.Addresses]*netipx.IPSet
	accounts map[accountKey]*account
	banned   map[netip.Prefix]time.Time
}

type accountKey struct {
	limit  *policy.Limit
	prefix netip.Prefix
}

func newModel(t testing.TB, p *policy.Policy) *model {
	m := &model{
		Policy: p, sets: map[*policy.Addresses]*netipx.IPSet{},
		accounts: map[accountKey]*account{}, banned: map[netip.Prefix]time.Time{},
	}
	for _, part := range slices.Concat(p.Lists()...) {
		var builder netipx.IPSetBuilder
		testbed.Check(t, part.Addresses.Each(builder.AddRange))
		set, err := builder.IPSet()
		testbed.Check(t, err)
		m.sets[part.Addresses] = set
	}
	return m
}

func (m *model) listed(list policy.List, addr netip.Addr) bool {
	return slices.ContainsFunc(list, func(part policy.Part) bool { return m.sets[part.Addresses].Contains(addr) })
}

func within(ranges []policy.PortRange, port uint16) bool {
	return slices.ContainsFunc(ranges, func(r policy.PortRange) bool { return r.First <= port && port <= r.Last })
}

var noRule = &policy.Rule{Priority: policy.Normal}

func (m *model) match(f facts) *policy.Rule {
	for i := range m.Rules {
		if r := &m.Rules[i]; (len(r.Protocols) == 0 || slices.Contains(r.Protocols, f.protocol)) &&
			(r.SYN == nil || f.syn) &&
			(len(r.Ports) == 0 || f.hasPorts && within(r.Ports, f.port)) &&
			(len(r.SourcePorts) == 0 || f.hasPorts && within(r.SourcePorts, f.sourcePort)) &&
			(len(r.From) == 0 || m.listed(r.From, f.from)) &&
			(len(r.To) == 0 || m.listed(r.To, f.to)) {
			return r
		}
	}
	return noRule
}

func prefixOf(addr netip.Addr, ipv4Bits, ipv6Bits int) netip.Prefix {
	if addr.Is4() {
		return netip.PrefixFrom(addr, ipv4Bits).Masked()
	}
	return netip.PrefixFrom(addr, ipv6Bits).Masked()
}

// objection is something that must, or may, refuse a packet.
type objection struct {
	reason   maps.Reason
	enforced bool
	certain  bool
}

// check returns what is wrong with a verdict, and charges the limits as it says.
func (m *model) check(f facts, now time.Time, v control.Verdict) error {
	if v.Reason == maps.Cookie {
		if !f.syn || v.Answer == nil || v.Limit.Per == policy.PerSource {
			return errors.New("a cookie answers only a SYN that a shared bucket refused")
		}
		v.Reason = maps.Reason(v.Limit.Per)
	}
	enforced := m.Mode == policy.Enforce
	var objections []objection
	switch {
	case m.listed(m.Allow, f.from):
		return judge(v, "", maps.Allow, nil)
	case m.listed(m.Deny, f.from):
		objections = []objection{{maps.Deny, enforced, true}}
	case now.Before(m.banned[prefixOf(f.from, 32, 64)]):
		objections = []objection{{maps.Banned, enforced, true}}
	}
	early := objections != nil
	if early && enforced {
		return judge(v, "", maps.Within, objections)
	}

	rule := m.match(f)
	if rule.Drop {
		objections = append(objections, objection{maps.Action, m.ModeOf(rule) == policy.Enforce, true})
	}
	admin := f.protocol == policy.TCP && f.hasPorts && within(m.AdminPorts, f.port)
	if m.shed != "" && rule.Priority.Level() <= m.shed.Level() && !admin {
		objections = append(objections, objection{maps.Shed, enforced, true})
	}
	for _, group := range []struct {
		limits   []policy.Limit
		enforced bool
		users    []*policy.Rule
	}{{m.Capacity, enforced, m.usersOfCapacity()}, {rule.Limits, m.ModeOf(rule) == policy.Enforce, []*policy.Rule{rule}}} {
		for i := range group.limits {
			a, s := m.account(&group.limits[i], f), m.shareOf(rule.Priority, v.Rank, group.users)
			may, must := a.refuses(f, now, s)
			reserved := must && a.Algorithm == policy.TokenBucket && a.mayUseReserve(f, now, s)
			if may {
				objections = append(objections, objection{maps.Reason(a.Per), group.enforced, must && !reserved})
			}
			// A packet that only passes because it is observed still uses up what is enforced.
			if !v.Drop && (group.enforced || !v.Observed) {
				a.charge(f, now, reserved)
			}
		}
	}
	if early && !v.Drop {
		return judge(v, "", maps.Within, objections)
	}
	return judge(v, rule.Name, maps.Within, objections)
}

func judge(v control.Verdict, rule string, unopposed maps.Reason, objections []objection) error {
	explained := !v.Drop && !v.Observed && v.Reason == unopposed
	for _, o := range objections {
		if o.certain && !v.Drop && (o.enforced || !v.Observed) {
			return fmt.Errorf("it got past %+v", o)
		}
		explained = explained || o.reason == v.Reason && o.enforced == v.Drop && v.Observed != v.Drop
	}
	if !explained || v.Rule != rule {
		return fmt.Errorf("it belongs to rule %q, and the objections are %+v", rule, objections)
	}
	return nil
}

func (m *model) account(l *policy.Limit, f facts) *account {
	key := accountKey{limit: l}
	switch ipv4Bits, ipv6Bits := l.EffectivePrefixes(); l.Per {
	case policy.PerSource, policy.PerSubnet:
		key.prefix = prefixOf(f.from, ipv4Bits, ipv6Bits)
	case policy.PerDestination:
		key.prefix = prefixOf(f.to, ipv4Bits, ipv6Bits)
	}
	if m.accounts[key] == nil {
		m.accounts[key] = &account{Limit: l, at: epoch, bySlice: map[int64]float64{}}
	}
	return m.accounts[key]
}

// account is what one source, subnet, destination or rule has used of a limit.
type account struct {
	*policy.Limit
	spent   float64 // of a bucket
	reserve float64 // what its reserve owed at that time
	at      time.Time
	bySlice map[int64]float64 // of a window
}

// rounding is how near to a bucket's brim, in tokens, either verdict will do.
const rounding = 0.02

func (a *account) cost(f facts) float64 {
	if a.Rate.Unit == policy.Bytes {
		return float64(f.length)
	}
	return 1
}

// debt is negative for a bucket that has been full for a while.
func (a *account) debt(now time.Time) float64 { return a.spent - a.refilled(now) }

func (a *account) refilled(now time.Time) float64 {
	return now.Sub(a.at).Seconds() * float64(a.Rate.Count) / a.Rate.Period.Seconds()
}

// slice returns the current slice of a window, and how many make it up.
func (a *account) slice(now time.Time) (current, count int64) {
	if count = 1; a.Algorithm == policy.SlidingWindow {
		count = int64(a.EffectiveSlices())
	}
	ns, period := now.UnixNano(), int64(a.Rate.Period)
	return ns/period*count + ns%period*count/period, count
}

func (a *account) refuses(f facts, now time.Time, s share) (may, must bool) {
	debt, cost := a.debt(now), a.cost(f)
	switch a.Algorithm {
	case policy.TokenBucket:
		burst := float64(a.EffectiveBurst())
		least, most := burst, burst
		if a.Per != policy.PerSource {
			twoPackets := min(burst, 2*a.cost(facts{length: 1514}))
			least, most = max(burst*(s.least-shareRounding), twoPackets), max(burst*min(s.most+shareRounding, 1), twoPackets)
		}
		return debt > -rounding && debt+cost > least-rounding, debt > rounding && debt+cost > most+rounding
	case policy.LeakyBucket:
		queue := float64(a.EffectiveQueue())
		return debt > queue-rounding, debt > queue+rounding
	default:
		current, count := a.slice(now)
		used := 0.0
		for i := range count {
			used += a.bySlice[current-i]
		}
		full := used > 0 && used+cost > float64(a.Rate.Count)
		return full, full
	}
}

func (a *account) charge(f facts, now time.Time, reserved bool) {
	if a.reserve = max(a.reserve-a.refilled(now), 0); reserved {
		a.reserve += reserveParts * a.cost(f)
	}
	current, _ := a.slice(now)
	a.bySlice[current] += a.cost(f)
	a.spent, a.at = max(a.debt(now), 0)+a.cost(f), now
}
