package guard_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

var (
	hostKeys = []string{
		"", "", "", "mode: observe", "admin_ports: [22]", "admin_ports: []", "deny: [198.51.100.0/30, '2001:db8:7::/48']",
		"allow: [198.51.100.1]\ndeny: [198.51.100.0/24]", "capacity: 1/min", "capacity: 1000/s",
	}
	conditions = []string{
		"", "", "ports: 22,", "ports: 2222,", "protocol: udp,", "protocol: tcp,", "source_ports: 50000,", "syn: true,", "syn: false,",
		"from: [198.51.100.0/30],", "to: ['2001:db8::1'],", "ttl: 64,", "length: 0-39,", "length: 1000-1500,", "tcp_flags: psh+ack,",
		"tcp_flags: [rst, none],", "fragment: true,", "fragment: false,", "payload: '00',", "icmp_types: 8,",
	}
	effects = []string{
		"action: drop", "action: drop", "action: drop, mode: observe", "action: drop, mode: enforce", "priority: low", "priority: high",
		"limits: [1/day]", "limits: [100/s]", "limits: [{per: rule, rate: 1/h}]", "limits: [{per: destination, rate: 1MB/s}]",
	}
)

func anyOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomSetting(t *testing.T, r *rand.Rand, round int) maps.Setting {
	p := testbed.Policy(t, anyOf(r, hostKeys...))
	for i := range r.IntN(4) {
		rule := fmt.Sprintf("rules: [{name: r%d-%d, %s %s}]", round, i, anyOf(r, conditions...), anyOf(r, effects...))
		more := p.Clone()
		if more.Rules = append(more.Rules, testbed.Policy(t, rule).Rules...); more.Validate() == nil {
			p = more
		}
	}
	return maps.Setting{
		Policy: p, Shed: anyOf(r, "", "", policy.Low, policy.Normal),
		Host: maps.Host{AdminPorts: []policy.PortRange{policy.Only(22), policy.Only(anyOf[uint16](r, 22, 2222))}},
	}
}

// loses logs in and types, a packet every two minutes for the first and every two
// seconds for the rest, and reports whether the program dropped any of that.
func loses(t *testing.T, sandbox *control.Sandbox, now *time.Time, l guard.Protected) (lost bool) {
	send := func(flags uint8, payload int, ttl uint8, gap time.Duration) {
		p := frame.TCP(l.Peer.Addr(), l.Local.Addr(), l.Local.Port(), flags)
		p.SourcePort, p.HopLimit, p.Payload = l.Peer.Port(), ttl, make([]byte, payload)
		*now = now.Add(gap)
		v, err := sandbox.Run(p.Bytes(), len(p.Bytes()), *now)
		testbed.Check(t, err)
		lost = lost || v.Drop
	}
	for _, ttl := range []uint8{64, 64, 50} {
		send(frame.SYN, 0, ttl, 2*time.Minute)
		for _, payload := range []int{0, 36, 1200} {
			send(frame.ACK, payload, ttl, 2*time.Second)
			send(frame.ACK|frame.PSH, payload, ttl, 2*time.Second)
		}
	}
	return lost
}

// The guard accepts a setting exactly when the program lets the session through.
func TestGuardAgreesWithTheProgram(t *testing.T) {
	testbed.RequireRoot(t)
	t.Parallel()
	now, end := time.Now(), netip.MustParseAddrPort
	sandbox, err := control.NewSandbox(policy.New(), now)
	testbed.Check(t, err)
	defer sandbox.Close()
	r, verdicts := rand.New(rand.NewPCG(11, 11)), map[bool]int{}
	for round := range 150 {
		s := randomSetting(t, r, round)
		testbed.Check(t, sandbox.Commit(s, now, 0))
		for _, l := range []guard.Protected{
			{Kind: guard.SSH, Peer: end("198.51.100.1:50000"), Local: end("192.0.2.1:22")},
			{Kind: guard.SSH, Peer: end("198.51.100.9:50001"), Local: end("192.0.2.1:2222")},
			{Kind: guard.SSH, Peer: end("[2001:db8:7::7]:50000"), Local: end("[2001:db8::1]:2222")},
		} {
			refusal := guard.Check([]guard.Protected{l}, guard.State{}, guard.State{Policy: s.Policy, Shed: s.Shed, FoundPorts: s.Host.AdminPorts})
			lost := loses(t, sandbox, &now, l)
			if verdicts[lost]++; lost != (refusal != nil) {
				text, _ := s.Policy.Format()
				t.Errorf("round %d: %v lost packets: %t, but the guard says %v, with shed %q, ports %v and\n%s",
					round, l, lost, refusal, s.Shed, s.Host.AdminPorts, text)
			}
		}
	}
	if verdicts[true] < 50 || verdicts[false] < 50 {
		t.Errorf("too few of one verdict: %v", verdicts)
	}
}
