package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// powerCut returns the host as it boots again: it has only its state folder.
func (s *service) powerCut() (host, client *testbed.Host) {
	s.stop(syscall.SIGKILL)
	host, client = testbed.Pair(s.t)
	host.StateDir = s.host.StateDir
	return host, client
}

func bansOf(t testing.TB, host *testbed.Host) (bans []control.Ban) {
	t.Helper()
	host.JSON(t, &bans, "bans")
	return bans
}

func withLimiter(t *testing.T, host *testbed.Host, use func(control.Plumbing) error) {
	t.Helper()
	host.In(t, func() error {
		limiter, err := control.Open(host.BPFFS)
		if err != nil {
			return err
		}
		return errors.Join(use(limiter.Plumbing()), limiter.Close())
	})
}

func wantText(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(strings.Join(strings.Fields(text), " ")) {
			t.Errorf("no %q in:\n%s", pattern, text)
		}
	}
}

func TestBansOutlastAPowerCutAndChangesByHandAreOffered(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	file := policyFile(t, admitting(11))
	agent := startAgent(t, host, "eth0", "--policy", file)
	host.Run(t, "ban", client.IPv4.String(), "2001:db8:7::7", "--for", "1h", "--tag", "the shop")
	host.Run(t, "ban", "198.51.100.0/24", "203.0.113.1", "203.0.113.9", "--for", "-1")
	host.Run(t, "unban", "203.0.113.0/29")
	host.Run(t, "deny", "233.252.0.1")
	byHand, before := liveHash(t, host), bansOf(t, host)
	host.Run(t, "deny", "233.252.0.2", "--confirm-within", "1h")

	for range 2 {
		host, client = agent.powerCut()
		agent = startAgent(t, host, "eth0", "--policy", file)
		if after := bansOf(t, host); len(after) != 4 || !slices.EqualFunc(before, after, func(a, b control.Ban) bool {
			return a.Source == b.Source && a.Tag == b.Tag && a.Until.Sub(b.Until).Abs() < 5*time.Second
		}) {
			t.Fatalf("the bans were %v, and are %v", before, after)
		}
	}
	if got := delivered(t, host, client); got != 0 || liveHash(t, host) == byHand {
		t.Fatalf("%d packets of a banned source arrived, or the changes by hand are in force", got)
	}
	offered := regexp.MustCompile(`"xdplimit apply (\S+)"`).FindStringSubmatch(host.Run(t, "status"))
	if offered == nil {
		t.Fatal("status does not offer the changes by hand")
	}
	if host.Run(t, "apply", offered[1]); liveHash(t, host) != byHand || strings.Contains(host.Run(t, "status"), "xdplimit apply") {
		t.Error("the copy is not the last confirmed policy, or is still on offer")
	}
	wantText(t, host.Run(t, "history"), `\(xdplimit ban.*banned 192.0.2.2, 2001:db8:7::/64 for 1h \(tag the shop\)`,
		`unbanned 203.0.113.0/29, which lifted 1 ban`, `\(xdplimit deny.*deny: added 233.252.0.1`, `\(xdplimit agent.*restored 4 bans`)

	host.Run(t, "detach")
	host, _ = agent.powerCut()
	if startAgent(t, host, "eth0", "--policy", file); len(bansOf(t, host)) > 0 {
		t.Error("bans outlasted a detach")
	}
}

func TestARebootEndsALockOutByABan(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	agent := startAgent(t, host, "eth0")
	host.Exec(t, "ip route add default via 192.0.2.200")
	host.Run(t, "ban", "192.0.2.200", "198.51.100.1", "--for", "-1", "--force")
	host.Run(t, "allow", "192.0.2.200") // which the reboot ends
	host.Run(t, "ban", "192.0.2.64/26", "192.0.2.192/26", "--for", "-1")

	host, _ = agent.powerCut()
	host.Exec(t, "ip route add default via 192.0.2.100")
	agent = startAgent(t, host, "eth0", "--force")
	if bans := bansOf(t, host); len(bans) != 1 || bans[0].Source.String() != "198.51.100.1/32" {
		t.Errorf("the bans are %v, want none of the old or the new gateway", bans)
	}
	wantText(t, agent.log(), "left out a saved ban.*192.0.2.64/26")

	host, _ = agent.powerCut()
	host.Try(t, "detach") // from a console, before the agent starts
	if startAgent(t, host, "eth0"); len(bansOf(t, host)) > 0 {
		t.Error("detach did not end the saved bans")
	}
}

func TestSavedBansWaitForTheAgent(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	agent := startAgent(t, host, "eth0")
	host.Run(t, "ban", "198.51.100.1", "198.51.100.3", "--for", "1h")
	host, _ = agent.powerCut()
	host.Run(t, "attach", "eth0", "--rate", "5/s")
	wantText(t, host.Run(t, "status"), "The agent restores 2 bans")
	host.Run(t, "unban", "198.51.100.1")
	if startAgent(t, host); len(bansOf(t, host)) != 1 {
		t.Errorf("the bans are %v, want the one that was not lifted", bansOf(t, host))
	}
}

func TestAFullOrDamagedStateFolderCostsOnlyTheRecord(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	dir := host.StateDir
	testbed.Check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=64m"))
	t.Cleanup(func() { testbed.Check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	agent := startAgent(t, host, "eth0")
	filler := filepath.Join(dir, "filler")
	_ = os.WriteFile(filler, make([]byte, 64<<20), 0o600) // until there is no room
	ban := []string{"ban", "--for", "1h"}
	for n := range 600 {
		ban = append(ban, fmt.Sprintf("10.0.%d.%d", n/100, n%100*2))
	}
	if result := host.Try(t, ban...); result.Status != 0 || !strings.Contains(result.Stderr, "no space left") || len(bansOf(t, host)) != 600 {
		t.Fatalf("a ban on a full disk: %+v", result)
	}
	wantText(t, host.Run(t, "status"), "The history cannot be written")
	agent.awaitLog("cannot write the history")
	testbed.Check(t, os.Remove(filler))
	agent.awaitLog("the history is written again")

	host, _ = agent.powerCut()
	logs, _ := filepath.Glob(dir + "/history/*.changes.*")
	text, err := os.ReadFile(logs[len(logs)-1])
	testbed.Check(t, err)
	text[len(text)-20]++
	writeFile(t, logs[len(logs)-1], string(text))
	if startAgent(t, host, "eth0"); len(bansOf(t, host)) != 500 {
		t.Errorf("%d bans came back, want all but those of the damaged line", len(bansOf(t, host)))
	}
	wantText(t, host.Run(t, "status"), "is damaged")
}

func TestHistoryHasBansByRulesAndRollbacks(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	startAgent(t, host, "eth0", "--policy", policyFile(t, "rules: [{name: door, ports: [9000], limits: [{rate: 1/day}], ban: {after: 5, within: 1m, for: 1h}}]"))
	host.Run(t, "deny", "233.252.0.2", "--confirm-within", "1s")
	delivered(t, host, client)
	testbed.Eventually(t, "the ban and the rollback to be listed", func() bool {
		text := host.Run(t, "history", client.IPv4.String())
		return strings.Count(text, "banned 192.0.2.2 for 1h") == 1 && strings.Contains(text, "rule door") && strings.Contains(text, "rolled back")
	})
}

func TestBansByRulesOutlastAPowerCut(t *testing.T) {
	t.Parallel()
	const door = "rules: [{name: door, ports: [9000], limits: [{rate: 1/day}], ban: {after: 5, within: 1m, for: 1h}}]"
	host, client := testbed.Pair(t)
	file := policyFile(t, door)
	agent := startAgent(t, host, "eth0", "--policy", file)
	delivered(t, host, client)
	testbed.Eventually(t, "the ban to be recorded", func() bool { return strings.Contains(host.Run(t, "history"), "banned 192.0.2.2") })
	before := bansOf(t, host)

	host, _ = agent.powerCut()
	if agent = startAgent(t, host, "eth0", "--policy", policyFile(t, admitting(11))); len(bansOf(t, host)) > 0 {
		t.Error("a ban outlasted its rule")
	}
	host, client = agent.powerCut()
	agent = startAgent(t, host, "eth0", "--policy", file)
	if after := bansOf(t, host); len(after) != 1 || after[0].Rule != "door" || after[0].Until.Sub(before[0].Until).Abs() > time.Second {
		t.Fatalf("the bans were %v, and are %v", before, after)
	}
	if got := delivered(t, host, client); got != 0 {
		t.Errorf("%d packets of a banned source arrived", got)
	}
	wantText(t, host.Run(t, "why", client.IPv4.String(), "--port", "9000", "--at", "now"), `^drop \(ban\)`)

	host.Run(t, "unban", client.IPv4.String())
	host, _ = agent.powerCut()
	if startAgent(t, host, "eth0", "--policy", file); len(bansOf(t, host)) > 0 {
		t.Error("a lifted ban came back")
	}
}

func TestHistoryHasVouches(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	startAgent(t, host, "eth0")
	host.Run(t, "vouch", "198.51.100.7", "--for", "2h", "--tag", "shop")
	host.Run(t, "vouch", "198.51.100.0/24", "--remove")
	withLimiter(t, host, func(l control.Plumbing) error {
		l.GatherVouches()
		vouch := func(source string) error {
			return l.Via("the socket").Vouch([]netip.Prefix{netip.MustParsePrefix(source)}, "", time.Hour)
		}
		return errors.Join(vouch("203.0.113.1/32"), vouch("203.0.113.9/32"))
	})
	wantText(t, host.Run(t, "history"), `xdplimit vouch.*vouched for 198.51.100.7 for 2h \(tag shop\)`, "ended the vouches for 198.51.100.0/24",
		"the socket vouched for 203.0.113.1.* 203.0.113.9 for 1h")
	if text := host.Run(t, "history", "192.0.2.99"); strings.Contains(text, "vouch") {
		t.Errorf("the vouches of others are listed:\n%s", text)
	}
}

func TestWhyAnswersForThePast(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	answers := map[string]string{}
	expect := func(pattern string) { answers[time.Now().Format(time.RFC3339Nano)] = pattern }
	then := func(command, pattern string) {
		host.Run(t, strings.Fields(command)...)
		expect(pattern)
	}
	expect(`^pass \(unrecorded\).*only likely`)
	then("attach eth0 --rate 5/s", `^pass \(within\).*only likely.*5/s`)
	then("ban 198.51.100.0/24 --for 1h --tag shop", `^drop \(ban\).*certain.*tag shop.*xdplimit ban`)
	then("allow 198.51.100.7", `^pass \(allow\).*certain`)
	then("allow --remove 198.51.100.7", `^drop \(ban\)`)
	then("unban --all", `^pass \(within\)`)
	then("deny 198.51.100.0/28", `^drop \(deny\).*198.51.100.0/28`)
	then("set --mode observe", `^pass \(deny\).*Observe mode`)
	then("deny --remove 198.51.100.7", `^pass \(within\)`)
	then("set --mode enforce", `^pass \(within\)`)
	then("drop --protocol udp --ports 53", `^drop \(action\).*certain`)
	then("detach", `^pass \(detached\).*certain`)
	for at, pattern := range answers {
		wantText(t, host.Run(t, "why", "198.51.100.7", "--port", "53", "--protocol", "udp", "--at", at), pattern)
	}
}

// BenchmarkMillionBansAtBoot gives the time until the agent is ready, and then that of one more ban.
func BenchmarkMillionBansAtBoot(b *testing.B) {
	host, _ := testbed.Pair(b)
	agent := startAgent(b, host, "eth0")
	var list strings.Builder
	for n := range 999_900 {
		fmt.Fprintf(&list, "10.%d.%d.%d\n", n>>15, n>>7&255, n&127*2)
	}
	host.Run(b, "ban", "--for", "1h", "--tag", "bulk", "--file", writeFile(b, filepath.Join(b.TempDir(), "bans"), list.String()))
	for b.Loop() {
		host, _ = agent.powerCut()
		agent = startAgent(b, host, "eth0")
	}
	if !strings.Contains(agent.log(), "bans=9999") {
		b.Fatal("the bans were not restored")
	}
	var times []time.Duration
	for n := range 21 {
		start := time.Now()
		host.Run(b, "ban", fmt.Sprint("198.51.100.", n), "--for", "1h")
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "ms/ban")
}
