package guard

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/xdplimit/xdplimit/policy"
)

var (
	end       = netip.MustParseAddrPort
	session   = Protected{Kind: SSH, Peer: end("198.51.100.7:50000"), Local: end("192.0.2.1:22")}
	oddPort   = Protected{Kind: SSH, Peer: end("[2001:db8:7::7]:50000"), Local: end("[2001:db8::1]:2222")}
	gateway   = Protected{Kind: Gateway, Peer: end("192.0.2.254:0"), Local: end("192.0.2.1:0")}
	redis     = Protected{Kind: Redis, Peer: end("10.0.0.5:6379")}
	protected = []Protected{session, gateway, redis}
)

const empty = "mode: enforce"

func parse(t interface{ Fatal(...any) }, text string) *policy.Policy {
	p, err := policy.Parse([]byte(text), "policy.yaml", ".")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// wantRefusal checks that err is a refusal that says want or, for no want, nil.
func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	switch _, refused := errors.AsType[*Refusal](err); {
	case want == "" && err != nil:
		t.Errorf("got %q, want no refusal", err)
	case want != "" && (!refused || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--force")):
		t.Errorf("got %v, want a refusal that says %q", err, want)
	}
}

func TestFirstPolicy(t *testing.T) {
	for _, c := range []struct{ policy, want string }{
		{empty, ""},
		{"deny: [203.0.113.0/24]", ""},
		{"deny: [198.51.100.0/24]", "deny entry 198.51.100.0/24 would cut off your SSH session from 198.51.100.7"},
		{"deny: [192.0.2.0/24]", "deny entry 192.0.2.0/24 would cut off the default gateway 192.0.2.254"},
		{"deny: [10.0.0.0/8]", "deny entry 10.0.0.0/8 would cut off the agent's Redis at 10.0.0.5:6379"},
		{"{deny: [0.0.0.0/0], allow: [198.51.100.7, 192.0.2.254, 10.0.0.5]}", ""},
		{"{deny: [0.0.0.0/0], mode: observe}", ""},

		{"rules: [{name: closed, action: drop}]", `rule "closed", which drops, would cut off your SSH session`},
		{"rules: [{name: ssh, ports: [22]}, {name: closed, action: drop}]", ""},
		{"{allow: [198.51.100.7], rules: [{name: closed, action: drop}]}", ""},
		{"rules: [{name: closed, action: drop, mode: observe}]", ""},
		{"{mode: observe, rules: [{name: closed, action: drop, mode: enforce}]}", "your SSH session"},
		{"rules: [{name: closed, action: drop, syn: true}]", "new SSH logins from your address 198.51.100.7"},
		{"rules: [{name: udp, action: drop, protocol: udp}]", ""},
		{"rules: [{name: other, action: drop, to: [192.0.2.9]}]", ""},
		{"rules: [{name: lan, action: drop, from: [192.0.2.0/24]}]", `rule "lan", which drops, would cut off the default gateway`},
		{"rules: [{name: lan, action: drop, from: [192.0.2.0/24], ports: [53]}]", ""},
		{"rules: [{name: replies, action: drop, from: [10.0.0.0/8]}]", ""},

		{"rules: [{name: slow, limits: [{rate: 10/min}]}]", `in rule "slow", too low to type through`},
		{"rules: [{name: slow, limits: [{rate: 999B/s, per: rule}]}]", "too low to type through"},
		{"rules: [{name: enough, limits: [{rate: 2/s}, {rate: 1kB/s}]}]", ""},
		{"rules: [{name: logins, ports: [22], syn: true, limits: [{rate: 3/min}]}]", ""},
		{"rules: [{name: logins, ports: [22], syn: true, limits: [{rate: 1/day}]}]", "too low to log in once a minute, would cut off new SSH logins"},
		{"rules: [{name: logins, tcp_flags: syn, limits: [{rate: 1kB/h, per: rule}]}]", "too low to log in"},

		{"rules: [{name: a, action: drop, ttl: 250}]", "may cut off your SSH session"},
		{"rules: [{name: a, action: drop, ttl: 250, protocol: udp}]", ""},
		{"rules: [{name: a, action: drop, length: 1400-1500}]", "may cut off your SSH session"},
		{"rules: [{name: a, action: drop, length: 0-39}]", ""},
		{"rules: [{name: a, action: drop, length: 1400-1500, syn: true}]", ""},
		{"rules: [{name: a, action: drop, length: 60, syn: true}]", "may cut off new SSH logins"},
		{"rules: [{name: a, action: drop, payload: 5353482d}]", "may cut off"},
		{"rules: [{name: a, action: drop, tcp_flags: psh+ack}]", "may cut off"},
		{"rules: [{name: a, action: drop, tcp_flags: [none, syn+fin, syn+ack, rst]}]", ""},
		{"rules: [{name: a, action: drop, syn: false}]", "would cut off your SSH session"},
		{"rules: [{name: a, action: drop, fragment: true}]", ""},
		{"rules: [{name: a, action: drop, icmp_types: echo-request, from: 192.0.2.0/24}]", ""},
		{"rules: [{name: a, action: drop, icmp_types: 3, from: 192.0.2.0/24}]", "the default gateway"},
		{"rules: [{name: ssh, ports: 22, ttl: 60-64}, {name: closed, action: drop}]", `rule "closed"`},
		{"rules: [{name: ssh, ports: 22, until: 2100-01-01T00:00:00Z}, {name: closed, action: drop}]", `rule "closed"`},
		{"rules: [{name: closed, action: drop, until: 2100-01-01T00:00:00Z}]", `rule "closed"`},
		{"rules: [{name: closed, action: drop, until: 2001-01-01T00:00:00Z}]", ""},

		{"capacity: [{rate: 1/s}]", "the capacity of 1/s"},
		{"{mode: observe, capacity: [{rate: 1/s}]}", ""},
	} {
		t.Run(c.policy, func(t *testing.T) {
			wantRefusal(t, Check(protected, State{}, State{Policy: parse(t, c.policy)}), c.want)
		})
	}
}

func TestShed(t *testing.T) {
	for _, c := range []struct {
		session Protected
		policy  string
		shed    policy.Priority
		want    string
	}{
		{session, empty, policy.Normal, ""},
		{oddPort, empty, policy.Low, ""},
		{oddPort, empty, policy.Normal, "add 2222 to admin_ports"},
		{oddPort, "admin_ports: [2222]", policy.Normal, ""},
		{oddPort, "rules: [{name: ssh, ports: [2222], priority: high}]", policy.Normal, ""},
		{oddPort, "rules: [{name: rest, priority: low}]", policy.Low, `shedding rule "rest"`},
		{oddPort, "mode: observe", policy.Normal, ""},
		{oddPort, "rules: [{name: rest, mode: observe}]", policy.Normal, `shedding rule "rest"`},
		{oddPort, "{mode: observe, rules: [{name: rest, mode: enforce}]}", policy.Normal, ""},
	} {
		t.Run(fmt.Sprint(c.session.Local.Port(), c.policy, c.shed), func(t *testing.T) {
			p := parse(t, c.policy)
			wantRefusal(t, Check([]Protected{c.session}, State{Policy: p}, State{Policy: p, Shed: c.shed}), c.want)
		})
	}
}

func TestShedSparesPortsThatWereFound(t *testing.T) {
	for text, want := range map[string]string{empty: "", "admin_ports: [22]": "add 2222 to admin_ports"} {
		after := State{Policy: parse(t, text), Shed: policy.Normal, FoundPorts: []policy.PortRange{policy.Only(2222)}}
		wantRefusal(t, Check([]Protected{oddPort}, State{}, after), want)
	}
}

func TestOnlyNewCutsAreRefused(t *testing.T) {
	const noLogins = "rules: [{name: closed, action: drop, syn: true}]"
	for _, c := range []struct{ before, after, want string }{
		{"deny: [192.0.2.254]", "deny: [192.0.2.0/24]", ""},
		{"deny: [192.0.2.254]", "deny: [192.0.2.254, 10.0.0.5]", "Redis"},
		{"{deny: [10.0.0.5], mode: observe}", "deny: [10.0.0.5]", "Redis"},
		{"{deny: [10.0.0.0/8], allow: [10.0.0.5]}", "deny: [10.0.0.0/8]", "Redis"},
		{"rules: [{name: a, ttl: 5, action: drop}]", "{deny: [198.51.100.7], rules: [{name: a, ttl: 5, action: drop}]}", "deny entry"},
		{"rules: [{name: a, ttl: 5, action: drop}]", "rules: [{name: a, ttl: 5-64, action: drop}]", "may cut off"},
		{"rules: [{name: a, ttl: 5, action: drop}]", "{deny: [203.0.113.1], rules: [{name: a, ttl: 5, action: drop}]}", ""},
		{"rules: [{name: a, limits: [1/s]}]", "rules: [{name: a, action: drop}]", "your SSH session"},
		{noLogins, "rules: [{name: closed, action: drop}]", "your SSH session"},
		{noLogins, "{capacity: [{rate: 1k/s}], " + noLogins + "}", ""},
	} {
		t.Run(c.before+" to "+c.after, func(t *testing.T) {
			wantRefusal(t, Check(protected, State{Policy: parse(t, c.before)}, State{Policy: parse(t, c.after)}), c.want)
		})
	}
}

func TestBanThatComesToBite(t *testing.T) {
	banned := func(netip.Addr) bool { return true }
	after := State{Policy: parse(t, empty), Banned: banned}
	for _, text := range []string{"mode: observe", "allow: [198.51.100.7]"} {
		before := State{Policy: parse(t, text), Banned: banned}
		wantRefusal(t, Check([]Protected{session}, before, after), "xdplimit unban 198.51.100.7")
	}
}

func TestBan(t *testing.T) {
	for _, c := range []struct{ policy, source, want string }{
		{empty, "203.0.113.1/32", ""},
		{empty, "198.51.100.7/32", "a ban of 198.51.100.7 would cut off your SSH session"},
		{empty, "2001:db8:7::/64", "a ban of 2001:db8:7::/64 would cut off your SSH session"},
		{empty, "192.0.2.254/32", "the default gateway"},
		{empty, "10.0.0.5/32", "the agent's Redis"},
		{"allow: [198.51.100.0/24]", "198.51.100.7/32", ""},
		{"mode: observe", "198.51.100.7/32", ""},
	} {
		t.Run(c.policy+" "+c.source, func(t *testing.T) {
			sources := []netip.Prefix{netip.MustParsePrefix("203.0.113.9/32"), netip.MustParsePrefix(c.source)}
			wantRefusal(t, CheckBan([]Protected{session, oddPort, gateway, redis}, State{Policy: parse(t, c.policy)}, sources), c.want)
		})
	}
}

func TestRetuningFetchesNoList(t *testing.T) {
	const start = "{allow: [203.0.113.1], deny: [203.0.113.0/24], rules: [{name: bad, from: [100.64.0.0/10], action: drop}"
	unfetchable := func(text string) State {
		p := parse(t, text)
		if err := p.FetchListsFrom(func(string) ([]byte, error) { return nil, errors.New("fetched") }); err != nil {
			t.Fatal(err)
		}
		return State{Policy: p}
	}
	steps := []State{
		unfetchable(start + "]}"),
		unfetchable(start + ", {name: default, limits: [{rate: 100/s}]}]}"),
		unfetchable(start + ", {name: default, limits: [{rate: 500/s}]}], capacity: [{rate: 1M/s}]}"),
	}
	for i := range steps[1:] {
		wantRefusal(t, Check(protected, steps[i], steps[i+1]), "")
	}
	if err := Check(protected, State{}, steps[0]); err == nil {
		t.Error("a list that cannot be read passed the guard")
	}
}

func TestEqualOutlinesMeanEqualFates(t *testing.T) {
	conditions := []string{"", "from: [198.51.100.0/24],", "from: [192.0.2.0/24],", "to: [192.0.2.9],", "syn: true,", "ports: [53],", "ttl: 64,"}
	effects := []string{"action: drop", "action: drop, mode: observe", "priority: low", "priority: high", "limits: [{rate: 1/s}]"}
	states := rapid.Custom(func(t *rapid.T) State {
		p := parse(t, rapid.SampledFrom([]string{empty, "mode: observe", "admin_ports: []", "capacity: [{rate: 1/s}]"}).Draw(t, "host"))
		for range rapid.IntRange(0, 3).Draw(t, "rules") {
			rule := rapid.SampledFrom(conditions).Draw(t, "condition") + rapid.SampledFrom(effects).Draw(t, "effect")
			p.Rules = append(p.Rules, parse(t, "rules: [{name: r, "+rule+"}]").Rules...)
		}
		return State{Policy: p, Shed: rapid.SampledFrom([]policy.Priority{"", policy.Low, policy.Normal}).Draw(t, "shed")}
	})
	for seed := range 1000 {
		before, after := states.Example(2*seed), states.Example(2*seed+1)
		for _, l := range protected {
			for _, s := range l.streams() {
				was, _ := before.cuts(s)
				is, _ := after.cuts(s)
				if len(was) != len(is) && before.outline(s).Equal(after.outline(s)) {
					t.Fatalf("seed %d: %s went from %v to %v unnoticed", seed, l, was, is)
				}
			}
		}
	}
}
