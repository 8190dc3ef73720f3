package agent

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestVouchesOutlastAPowerCut(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	file := policyFile(t, "capacity: 10k/s")
	agent := startAgent(t, host, "eth0", "--policy", file)
	host.Run(t, "vouch", "198.51.100.1", "198.51.100.9", "2001:db8:5::1", "--tag", "shop")
	host.Run(t, "vouch", "203.0.113.1", "203.0.113.2", "--for", "-1")
	host.Run(t, "vouch", "198.51.100.0/29", "--remove")
	host.Run(t, "vouch", "198.51.100.2")
	withLimiter(t, host, func(l control.Plumbing) error { // as the socket does, it writes after the removal
		l.GatherVouches()
		defer host.Run(t, "vouch", "198.51.100.3", "--remove")
		return l.Vouch([]netip.Prefix{netip.MustParsePrefix("198.51.100.3/32")}, "", time.Hour)
	})
	withLimiter(t, host, func(l control.Plumbing) error {
		return l.History().AddVouches(history.Record{Time: time.Now(), Kind: history.Vouched, Bans: []history.Ban{
			{Source: netip.MustParsePrefix("198.51.100.4/32"), Until: time.Now()},
			{Source: netip.MustParsePrefix("198.51.100.5/32"), UntilReboot: true}, // as earlier versions wrote it
		}})
	})

	host, _ = agent.powerCut()
	host.Run(t, "attach", "eth0", "--policy", file)
	host.Run(t, "vouch", "203.0.113.2", "--remove") // before it is restored
	agent = startAgent(t, host)
	wantText(t, agent.log(), `restored the saved vouches" vouches=4\b`)
	host.Run(t, "vouch", "198.51.100.9", "--remove", "--tag", "shop")
	wantKnown(t, host, "198.51.100.9", false)

	host, _ = agent.powerCut()
	agent = startAgent(t, host, "eth0", "--policy", file)
	wantText(t, agent.log(), `restored the saved vouches" vouches=3\b`)
	for _, source := range []string{"198.51.100.2", "203.0.113.1", "2001:db8:5::2"} {
		wantKnown(t, host, source, true)
	}

	host.Run(t, "detach")
	host, _ = agent.powerCut()
	startAgent(t, host, "eth0", "--policy", file)
	wantKnown(t, host, "203.0.113.1", false)
}

func TestAVouchThatIsRemovedOnAFullDiskStaysRemoved(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	dir, file := host.StateDir, policyFile(t, "capacity: 10k/s")
	testbed.Check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { testbed.Check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	host.Run(t, "attach", "eth0", "--policy", file)
	host.Run(t, "vouch", "198.51.100.1")
	filler := filepath.Join(dir, "filler")
	_ = os.WriteFile(filler, make([]byte, 1<<20), 0o600) // until there is no room
	remove := []string{"vouch", "--remove", "198.51.100.1"}
	for n := range 600 { // more than the file's last page has room for
		remove = append(remove, fmt.Sprintf("10.0.%d.%d", n/100, n%100*2))
	}
	wantText(t, host.Try(t, remove...).Stderr, "no space left")
	testbed.Check(t, os.Remove(filler))

	host, _ = testbed.Pair(t)
	host.StateDir = dir
	startAgent(t, host, "eth0", "--policy", file)
	wantKnown(t, host, "198.51.100.1", false)
}
