package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const twoServices = `
rules:
  - {name: dns, protocol: udp, ports: 53, priority: high, limits: [{rate: 10/day}, {per: rule, rate: 500/day}]}
  - {name: ntp, protocol: udp, ports: 123, action: drop}
  - {name: default, priority: low, limits: [20/day]}
`

func (r *rig) changes(line string) bool {
	r.t.Helper()
	output := r.run(line+" --json", `"changed": `)
	return strings.Contains(output, `"changed": true`)
}

func TestApplyAndSet(t *testing.T) {
	r := newRig(t)
	r.write("p.yaml", twoServices)
	r.run("attach eth0 --rate 20/day")
	r.wantAdmitted(20, "198.51.100.1", 80)

	r.run("apply p.yaml --dry-run", "rule dns: added udp port 53", "dry run")
	r.wantAdmitted(20, "198.51.100.2", 123)
	if !r.changes("apply p.yaml") || r.changes("apply p.yaml") {
		t.Error("want a change the first time, and none the second")
	}
	r.run("status", filepath.Join(r.dir, "p.yaml"))
	r.wantAdmitted(0, "198.51.100.1", 80) // its limit moved, and kept its state
	r.wantAdmitted(0, "198.51.100.3", 123)
	r.wantAdmitted(10, "198.51.100.3", 53)

	r.run("set dns --per rule --rate 1000/day", "rule dns: 500/day per rule -> 1000/day per rule")
	r.run("set dns --burst 12", "10/day per source -> 10/day per source, burst 12")
	r.wantAdmitted(2, "198.51.100.3", 53) // what it spent stays spent
	r.wantAdmitted(12, "198.51.100.4", 53)
	r.run("status", "changed by hand")
	r.run("set dns --burst 12", "no change")
	r.run("set default --remove", "removed 20/day per source")
	r.wantAdmitted(sent, "198.51.100.1", 80)
}

func TestPrintedPolicyAppliesBackAsNoChange(t *testing.T) {
	r := newRig(t)
	examples, _ := filepath.Glob("../../examples/*.yaml")
	for _, example := range examples {
		r.server.Run(t, "attach", "eth0", "--policy", example)
		for _, line := range []string{"policy", "policy --json"} {
			if result := r.feed("apply -", r.run(line)); result.Stdout != "no change\n" {
				t.Errorf("%s, %s: %+v", example, line, result)
			}
		}
	}
	if len(examples) == 0 {
		t.Error("no examples")
	}
}

func TestCheckNeedsNoPrivileges(t *testing.T) {
	r := newRig(t)
	r.write("list.txt", "198.51.100.0/24\n")
	r.write("p.yaml", "deny: [{file: list.txt}]"+twoServices)
	result := r.unprivileged("check p.yaml")
	r.wantTexts("check", result.Stdout, []string{"3 rules", "1 list entry", "MiB"})
	r.run("check p.yaml --json", `"memory_bytes": `)
	r.refuse("check p.yaml --base-dir elsewhere", 2, "p.yaml:1:", "elsewhere/list.txt")
}

func TestAllowAndDeny(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day")
	r.run("deny 198.51.100.0/24 2001:db8:0:9::/64", "deny: added 198.51.100.0/24, 2001:db8:0:9::/64")
	r.wantAdmitted(0, "198.51.100.1", 53)
	r.wantAdmitted(0, "2001:db8:0:9::1", 53)

	r.run("allow 198.51.100.1")
	r.wantAdmitted(sent, "198.51.100.1", 53)
	r.run("deny 198.51.100.1", "deny: added 198.51.100.1\n", "is on the allow list")
	r.run("allow --remove 198.51.100.1")
	r.run("deny --remove 198.51.100.7")
	r.wantAdmitted(10, "198.51.100.7", 53)
	r.wantAdmitted(0, "198.51.100.1", 53)
	r.wantAdmitted(0, "198.51.100.8", 53)
	r.run("deny --remove 203.0.113.1", "no change")
	r.refuse("deny 203.0.113.1 203.0.113.256", 2, `"203.0.113.256"`)
	r.refuse("deny", 2, "--file")
}

func TestListFiles(t *testing.T) {
	r := newRig(t)
	r.write("feed.txt", "198.51.100.1\n198.51.100.2\n")
	r.write("p.yaml", "deny: [{file: feed.txt}]")
	r.run("attach eth0 --policy p.yaml")

	for text, want := range map[string]string{
		"":                           "no entries",
		"; retired\n":                "no entries",
		"<html>429</html>":           "not a list",
		"198.51.100.3\n198.51.100\n": "feed.txt:2:",
	} {
		r.write("feed.txt", text)
		r.refuse("apply p.yaml", 2, want)
		r.refuse("deny --file feed.txt", 2, want)
	}
	r.run("set --rate 30/day") // reads no file
	r.write("saved.yaml", r.run("policy"))
	r.run("apply saved.yaml", "no change")
	r.wantAdmitted(0, "198.51.100.1", 53)
	r.wantAdmitted(30, "198.51.100.3", 53)

	r.write("feed.txt", "198.51.100.2\n198.51.100.4\n")
	r.run("deny --file feed.txt", "removed 198.51.100.1", "added 198.51.100.4")
	r.wantAdmitted(30, "198.51.100.1", 53)
	r.wantAdmitted(0, "198.51.100.4", 53)

	r.feed("deny --file -", "198.51.100.5\n")
	r.write("feed.txt", "")
	r.run("deny --remove --file feed.txt", "removed 2 entries")
	r.wantAdmitted(30, "198.51.100.4", 53)
	r.wantAdmitted(0, "198.51.100.5", 53)
}

func TestSelectFlag(t *testing.T) {
	r := newRig(t)
	r.write("geo.csv", "ip,country,proxy\n198.51.100.1,NO,yes\n198.51.100.2,DE,no\n198.51.100.3,FR,yes\n")
	r.run("attach eth0 --rate 10/day")
	r.refuse("deny --file geo.csv", 2, "separate lists")
	r.refuse("deny --file geo.csv --select NO", 2, `("country", "proxy")`)
	r.refuse("ban 198.51.100.2 --for 1M", 2, "minutes or months")
	r.run("deny --file geo.csv --select country=NO,FR")
	r.write("saved.yaml", r.run("policy", `select: {"country": ["NO", "FR"]}`))
	r.run("apply saved.yaml", "no change")
	for source, want := range map[string]int{"198.51.100.1": 0, "198.51.100.2": 10, "198.51.100.3": 0} {
		r.wantAdmitted(want, source, 53)
	}
	r.run("deny --remove --file geo.csv --select country=NO --select FR", "removed 2 entries")
}

func TestBans(t *testing.T) {
	r := newRig(t)
	r.write("p.yaml", twoServices)
	r.run("attach eth0 --rate 10/day")
	r.run("ban 198.51.100.1 2001:db8:0:9::1 --for 2h", "2001:db8:0:9::/64")
	r.run("ban 198.51.100.2 --for -1")
	r.run("ban 198.51.100.1 --for 1")
	r.run("ban 198.51.100.3 --for 1")
	r.run("apply p.yaml")
	testbed.Eventually(t, "the short ban ends", func() bool { return !strings.Contains(r.run("bans"), "198.51.100.3") })
	r.run("bans", "198.51.100.1", "ENDS IN", "198.51.100.2", "never")
	r.run("status", "3 by hand")
	r.wantAdmitted(0, "198.51.100.1", 80)
	r.wantAdmitted(0, "2001:db8:0:9::2", 80)
	r.wantAdmitted(20, "198.51.100.3", 80)

	r.run("unban 198.51.100.1 198.51.100.2 2001:db8:0:9::/64 203.0.113.1")
	r.wantAdmitted(20, "198.51.100.1", 80)
	if got := r.run("bans --json"); got != "[]\n" {
		t.Errorf("got %q, want an empty array", got)
	}
	r.refuse("ban 198.51.100.1 --for 0", 2, "--for")
	r.refuse("ban 198.51.100.1 --for 99999d", 2, "at most 36500d", "-1 is no end")
	r.run("set --mode observe")
	if said := r.try("ban 198.51.100.1 --for 36500d").Stderr; !strings.Contains(said, "only counted") {
		t.Errorf("a ban that drops nothing says %q", said)
	}
	r.run("bans --json", `"until": "21`)
}

func TestMessagesGiveARemedyThatFits(t *testing.T) {
	r := newRig(t)
	r.write("feed.txt", "198.51.100.1\n")
	r.run("attach eth0 --rate 10/day --capacity 1k --mode observe", "only counted. ")
	r.run("set default --mode enforce", "except in rules whose own mode is enforce")
	r.refuse("set --capacity off", 2, "set --per capacity --remove")
	r.run("set --per capacity --remove", "capacity: removed")
	r.refuse("deny feed.txt", 2, "put --file before it")
	r.refuse("ban -", 2, "put --file before it")
	r.refuse("why 198.51.100.1 --port 70000", 2, "one number from 0 to 65535")
	r.refuse("why 198.51.100.1:53", 2, "with no port")
}

func TestShed(t *testing.T) {
	r := newRig(t)
	r.write("p.yaml", twoServices)
	r.run("attach eth0 --policy p.yaml")
	r.run("shed low", "default")
	r.run("apply p.yaml")
	r.run("status", "shed off")
	r.wantAdmitted(0, "198.51.100.1", 80)
	r.wantAdmitted(10, "198.51.100.1", 53)
	r.run("shed off")
	r.wantAdmitted(20, "198.51.100.1", 80)
	r.refuse("shed high", 2, "low, normal or off")
}

func TestConfirmWithin(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day")
	r.run("deny 198.51.100.1 --confirm-within 1s", "xdplimit confirm")
	testbed.Eventually(t, "the change is rolled back", func() bool { return !strings.Contains(r.run("policy"), "deny") })
	r.wantAdmitted(10, "198.51.100.1", 53)
	r.refuse("confirm", 1)
	r.run("set --rate 10/day --confirm-within 1h", "no change")
	r.run("confirm", "No change is waiting")

	r.run("deny 198.51.100.2 --confirm-within 1h")
	r.wantAdmitted(0, "198.51.100.2", 53)
	r.run("status", "xdplimit confirm")
	r.run("confirm")
	if status := r.run("status"); strings.Contains(status, "confirm") {
		t.Errorf("still pending:\n%s", status)
	}
	r.wantAdmitted(0, "198.51.100.2", 53)
}

func TestOnlyForceCutsOffTheGateway(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip route add default via 192.0.2.2")
	r.run("attach eth0 --rate 10/day")
	r.refuse("deny 192.0.2.0/24", 1, "192.0.2.0/24", "gateway", "--force")
	r.refuse("ban 192.0.2.2", 1, "gateway", "--force")
	r.wantAdmitted(10, "192.0.2.2", 53)
	r.run("deny 192.0.2.0/24 --force")
	r.wantAdmitted(0, "192.0.2.3", 53)
}
