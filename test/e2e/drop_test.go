package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func whyReason(t *testing.T, host *testbed.Host, question string) string {
	t.Helper()
	var answer struct{ Reason, Rule string }
	host.JSON(t, &answer, strings.Fields("why "+question)...)
	return strings.TrimSpace(answer.Reason + " " + answer.Rule)
}

func TestDropByShape(t *testing.T) {
	t.Parallel()
	server, client := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--rate", "1000/s")
	sink, before := server.Listen(t, 27015), server.Run(t, "policy")
	query := strings.Fields("drop --protocol udp --port 27015 --ttl 240-255 --payload ffffffff54")

	if output := server.Run(t, append(query, "--dry-run")...); !strings.Contains(output, "drop-1") || server.Run(t, "policy") != before {
		t.Errorf("a dry run printed %q, or changed the policy", output)
	}
	server.Run(t, query...)
	if output := server.Run(t, query...); !strings.Contains(output, "no change") {
		t.Errorf("the same command again printed %q", output)
	}
	for _, c := range []struct {
		ttl     uint8
		payload string
		want    string
	}{{250, "\xff\xff\xff\xffT", "action drop-1"}, {64, "\xff\xff\xff\xffT", "within default"}, {250, "\xff\xff\xff\xffU", "within default"}} {
		packet := client.UDP(server.Host, 27015)
		packet.HopLimit, packet.Payload = c.ttl, []byte(c.payload)
		client.Blast(t, lab.Flood{Packet: packet, Count: 10})
		if got := whyReason(t, server, fmt.Sprintf("192.0.2.2 --port 27015 --ttl %d --payload %x", c.ttl, c.payload)); got != c.want {
			t.Errorf("TTL %d and payload %q: why says %q, want %q", c.ttl, c.payload, got, c.want)
		}
	}
	arrived := 0
	testbed.Eventually(t, "ten packets to be dropped and twenty to arrive", func() bool {
		arrived += sink.Take().Total()
		return packetsFor(t, server, "action") == 10 && arrived == 20
	})
	if server.Run(t, "drop", "--remove", "drop-1"); server.Run(t, "policy") != before {
		t.Error("removing the rule did not bring the policy back")
	}
}

func TestDropForATimeEndsWithNoProcess(t *testing.T) {
	t.Parallel()
	server, client := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--rate", "1000/s")
	sink := server.Listen(t, 9000)
	server.Run(t, "drop", "--protocol", "udp", "--for", "4s", "--name", "brief")

	testbed.Eventually(t, "the rule to end", func() bool {
		client.Blast(t, lab.Flood{Packet: client.UDP(server.Host, 9000), Count: 1})
		return sink.Take().Total() > 0
	})
	if packetsFor(t, server, "action") == 0 {
		t.Error("nothing was dropped before the end")
	}
	if output := server.Run(t, "set", "--rate", "1000/s"); !strings.Contains(output, "no change") {
		t.Errorf("an ended rule made a change of none: %s", output)
	}
	if server.Run(t, "set", "--rate", "500/s"); strings.Contains(server.Run(t, "policy"), "brief") {
		t.Error("the next change kept the rule")
	}
}

func TestWhyTakesEveryCondition(t *testing.T) {
	t.Parallel()
	server, _ := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--policy", policyFileOf(t, `
rules:
  - {name: odd, tcp_flags: [syn+fin, none], action: drop}
  - {name: ping, icmp_types: echo-request, action: drop}
  - {name: pieces, fragment: true, action: drop}
  - {name: sized, length: 1400, action: drop}
  - {name: dying, ttl: 0, action: drop}
  - {name: open, ports: 443, syn: false, action: drop}
  - {name: tunnel, protocol: gre, action: drop}`))
	for _, source := range []string{"198.51.100.7 ", "3fff::7 "} {
		for flags, want := range map[string]string{
			"--tcp-flags none": "action odd", "--icmp-type echo-request": "action ping", "--icmp-type echo-reply": "within",
			"--fragment": "action pieces", "--later-fragment": "action pieces", "--length 1400": "action sized", "--ttl 0": "action dying",
			"--port 443 --syn=false": "action open", "--port 443": "within", "--protocol gre": "action tunnel",
		} {
			if got := whyReason(t, server, source+flags); got != want {
				t.Errorf("why %s%s says %q, want %q", source, flags, got, want)
			}
		}
	}
}

func TestMistakesInDropAndWhy(t *testing.T) {
	t.Parallel()
	server, _ := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--policy", policyFileOf(t, "rules: [{name: dns, protocol: udp, ports: 53}]"))
	for command, want := range map[string]string{
		"drop":                                 "would drop everything",
		"drop 192.0.2.9":                       "--from 192.0.2.0/24",
		"drop --ttl 300":                       `--ttl "300" is not a TTL`,
		"drop --from nowhere":                  `"nowhere" is not an address`,
		"drop --payload fff":                   "two digits for each",
		"drop --protocol udp --tcp-flags syn":  "udp has no tcp_flags",
		"drop --protocol udp":                  `all the traffic of rule "dns"`,
		"drop --fragment --name a/b":           "will not do",
		"drop --proto udp":                     "the nearest is --protocol",
		"set --capacty auto":                   "the nearest is --capacity",
		"set --for 1h":                         "set --help",
		"set --capacity atuo":                  "auto leaves",
		"deny https://example.com/drop.txt":    "put --url before it",
		"drop --remove dns":                    "not a drop rule",
		"why 192.0.2.9 --ttl 1-9":              "give one number",
		"why 192.0.2.9 --length 20":            "give at least 28",
		"why 192.0.2.9 --icmp-type v6/128":     "other family",
		"why 192.0.2.9 --later-fragment --syn": "leave out the other flags",
	} {
		if result := server.Try(t, strings.Fields(command)...); result.Status != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: want status 2 and %q, got %+v", command, want, result)
		}
	}
}

func TestWhyAsksAboutTheProtocolThatIsServed(t *testing.T) {
	t.Parallel()
	server, _ := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--rate", "1000/s")
	var listener net.Listener
	server.In(t, func() (err error) { listener, err = net.Listen("tcp", ":443"); return err })
	defer listener.Close()
	for port, want := range map[string]string{"443": "tcp syn from", "444": "udp from"} {
		if output := server.Run(t, "why", "198.51.100.7", "--port", port); !strings.Contains(output, want) {
			t.Errorf("at port %s, want %q in: %s", port, want, output)
		}
	}
}

func TestDropTakesListsAsFilesAndIptablesHaveThem(t *testing.T) {
	t.Parallel()
	server, _ := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--rate", "1000/s")
	got := server.Try(t, "drop", "--length", "[60, 1400-1500]", "--tcp-flags", "SYN,ACK", "--sport", "80", "--dry-run")
	if !strings.Contains(got.Stdout, "source port 80 length 60, 1400-1500") || !strings.Contains(got.Stderr, "write syn+ack") {
		t.Errorf("got %+v", got)
	}
}

func TestWhyExplainsSharedLimits(t *testing.T) {
	t.Parallel()
	server, client := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--policy", policyFileOf(t, `
rules:
  - {name: customers, protocol: udp, limits: [{per: destination, rate: 4/day}]}
  - {name: web, protocol: tcp, limits: [{per: rule, rate: 4/day}]}`))
	for _, packet := range []frame.Packet{frame.UDP(client.IPv4, server.IPv4, 53), frame.TCP(client.IPv4, server.IPv4, 443, frame.SYN)} {
		client.Blast(t, lab.Flood{Packet: client.Address(server.Host, packet), Sources: lab.Forged4, Count: 20})
	}
	testbed.Eventually(t, "the limits to be used up", func() bool {
		return packetsFor(t, server, "destination") > 0 && packetsFor(t, server, "cookie") > 0
	})
	for question, phrases := range map[string][]string{
		"--port 53":                  {"drop (destination)", "all traffic to 192.0.2.1 has used up", "is a stranger", "set customers --per destination"},
		"--port 53 --to 192.0.2.77":  {"pass (within)"},
		"--port 443 --protocol tcp":  {"drop (cookie)", "4/day per rule", "sends the cookie back"},
		"--port 443 --tcp-flags ack": {"drop (rule)", "is a stranger"},
	} {
		output := strings.Join(strings.Fields(server.Run(t, strings.Fields("why 198.51.100.7 "+question)...)), " ")
		for _, phrase := range phrases {
			if !strings.Contains(output, phrase) {
				t.Errorf("why %s does not say %q: %s", question, phrase, output)
			}
		}
	}
}
