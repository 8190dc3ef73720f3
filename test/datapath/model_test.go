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
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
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

	// What only ranks depend on.
	ipLength                 int
	ttl, firstByte, tcpFlags uint8
	icmpType                 uint16
	seq, ack                 uint32
	question                 *dns.Question
}

func (f facts) isSegment() bool { return f.protocol == policy.TCP && f.hasPorts }

// model is the manual in the plainest Go. It shares no logic with the product.
// Where the manual allows either verdict, it accepts both and follows the one given.
type model struct {
	*policy.Policy
	ranker   *ranker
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
		Policy: p, ranker: newRanker(), sets: map[*policy.Addresses]*netipx.IPSet{},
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
	p, answer := &ranked{facts: f, ns: uint64(now.UnixNano())}, v.Answer
	if f.syn && !v.Drop {
		defer m.ranker.accept(p)
	}
	if v.Reason == maps.Cookie {
		if !f.syn || answer == nil || v.Limit != nil && v.Limit.Per == policy.PerSource {
			return errors.New("a cookie answers only a SYN that a shared bucket refused")
		}
		if v.Drop, v.Reason = v.Limit != nil, maps.Within; v.Drop {
			v.Reason = maps.Reason(v.Limit.Per)
		}
	}
	err := m.checkVerdict(p, now, v)
	switch {
	case err != nil:
	case v.Rank != p.rank:
		err = errors.New("that is not its rank")
	case answer != nil && !v.Drop && !p.lostCookie:
		err = errors.New("it had room, and needed no cookie")
	case answer != nil:
		err = m.ranker.checkAnswer(p, answer)
	}
	if err != nil {
		return fmt.Errorf("%w; the model has rank %q, score %d and history %d", err, p.rank, p.score, p.history)
	}
	return nil
}

func (m *model) checkVerdict(p *ranked, now time.Time, v control.Verdict) error {
	enforced := m.Mode == policy.Enforce
	var objections []objection
	switch {
	case m.listed(m.Allow, p.from):
		return judge(v, "", maps.Allow, nil)
	case m.listed(m.Deny, p.from):
		objections = []objection{{maps.Deny, enforced, true}}
	case now.Before(m.banned[prefixOf(p.from, 32, 64)]):
		objections = []objection{{maps.Banned, enforced, true}}
	}
	early := objections != nil
	if early && enforced {
		return judge(v, "", maps.Within, objections)
	}
	if p.isSegment() && !p.syn {
		m.ranker.follow(p)
	}

	rule := m.match(p.facts)
	if rule.Drop {
		objections = append(objections, objection{maps.Action, m.ModeOf(rule) == policy.Enforce, true})
	}
	if m.shed != "" && rule.Priority.Level() <= m.shed.Level() && !m.isAdmin(p.facts) {
		objections = append(objections, objection{maps.Shed, enforced, true})
	}
	if !slices.ContainsFunc(objections, func(o objection) bool { return o.enforced }) {
		objections = append(objections, m.askLimits(p, rule, now, v)...)
	}
	if early && !v.Drop {
		return judge(v, "", maps.Within, objections)
	}
	return judge(v, rule.Name, maps.Within, objections)
}

func (m *model) isAdmin(f facts) bool { return f.isSegment() && within(m.AdminPorts, f.port) }

// step is a limit that a packet meets.
type step struct {
	*account
	id       policy.LimitID
	enforced bool
	users    []*policy.Rule
}

// steps come in the order in which observed limits are asked: the widest first.
func (m *model) steps(rule *policy.Rule, f facts) (steps []step) {
	for i, id := range policy.LimitIDs("", m.Capacity) {
		steps = append(steps, step{m.account(&m.Capacity[i], f), id, m.Mode == policy.Enforce, m.usersOfCapacity()})
	}
	for i, id := range policy.LimitIDs(rule.Name, rule.Limits) {
		steps = append(steps, step{m.account(&rule.Limits[i], f), id, m.ModeOf(rule) == policy.Enforce, []*policy.Rule{rule}})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return slices.Index(policy.Pers(), b.Per) - slices.Index(policy.Pers(), a.Per) })
	return steps
}

// askLimits asks every limit, and knows nothing of which refused last. Of several that
// refuse, the verdict may name any, and only that one is overloaded by the packet.
func (m *model) askLimits(p *ranked, rule *policy.Rule, now time.Time, v control.Verdict) (objections []objection) {
	steps := m.steps(rule, p.facts)
	if slices.ContainsFunc(steps, func(s step) bool { return isShared(s.Limit) }) {
		m.ranker.rank(p, m.isAdmin(p.facts))
	}
	admitted, metOverload, observing := false, false, v.Limit != nil
	for _, s := range steps {
		named := v.Limit != nil && *v.Limit == s.id
		may, must := s.refuses(p.facts, now, s.allowance(p, m.bandOf(p, rule, s.users), now))
		if may && (named || must) {
			objections = append(objections, objection{maps.Reason(s.Per), s.enforced, must})
		} else if named {
			return []objection{{"a limit that had room", true, true}}
		}
		// A packet that only passes because it is observed still uses up what is enforced.
		used := !v.Drop && (s.enforced || !v.Observed)
		if used {
			s.charge(p.facts, now)
		}
		if isShared(s.Limit) {
			admitted, metOverload = admitted || used, metOverload || (used || observing) && s.isOverloaded(now)
			if named {
				s.noteRefusal(p, m.bandOf(p, rule, s.users), now)
			}
		}
		observing = observing && !named
	}
	if p.rank != "" {
		m.ranker.conclude(p, admitted, v.Drop || v.Observed, metOverload)
	}
	return objections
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
		m.accounts[key] = &account{Limit: l, at: time.Unix(0, 0), bySlice: map[int64]float64{}}
	}
	return m.accounts[key]
}

// account is what one source, subnet, destination or rule has used of a limit.
type account struct {
	*policy.Limit
	spent         float64 // of a bucket
	at, refusedAt time.Time
	bySlice       map[int64]float64 // of a window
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

func (a *account) refuses(f facts, now time.Time, allowance float64) (may, must bool) {
	debt, cost := a.debt(now), a.cost(f)
	switch a.Algorithm {
	case policy.TokenBucket:
		doubt := rounding
		if isShared(a.Limit) {
			doubt += 2 * float64(a.EffectiveBurst()) / wholeBurst // its slack is rounded too
		}
		return debt > -rounding && debt+cost > allowance-doubt, debt > rounding && debt+cost > allowance+doubt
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

func (a *account) charge(f facts, now time.Time) {
	current, _ := a.slice(now)
	a.bySlice[current] += a.cost(f)
	a.spent, a.at = max(a.debt(now), 0)+a.cost(f), now
}
