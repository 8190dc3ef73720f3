package bans

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// nearbyPrefix returns a prefix of any length near one of two addresses, so that many overlap.
func nearbyPrefix(random *rand.Rand) netip.Prefix {
	bytes := netip.MustParseAddr([]string{"198.51.100.7", "2001:db8:7:7::7"}[random.IntN(2)]).AsSlice()
	bytes[random.IntN(len(bytes))] ^= 1 << random.IntN(8)
	addr, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(addr, max(random.IntN(addr.BitLen()+1), random.IntN(addr.BitLen()+1))).Masked()
}

// edges returns the first and last address of a prefix, and those just outside.
func edges(p netip.Prefix) []netip.Addr {
	all := []netip.Addr{p.Addr().Prev(), p.Addr(), netipx.PrefixLastIP(p), netipx.PrefixLastIP(p).Next()}
	return slices.DeleteFunc(all, func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
}

func TestProgramBansExactlyThePrefixesThatHold(t *testing.T) {
	t.Parallel()
	testbed.RequireRoot(t)
	box, err := control.NewSandbox(policy.New(), epoch)
	testbed.Check(t, err)
	t.Cleanup(func() { testbed.Check(t, box.Close()) })

	random, now := rand.New(rand.NewPCG(1, 2)), epoch
	ends, seen := map[netip.Prefix]time.Time{}, map[bool]int{}
	queue := []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0"), netip.MustParsePrefix("2000::/16")}
	for range 200 {
		queue = append(queue, nearbyPrefix(random))
	}
	for i, prefix := range queue {
		length := time.Duration(1+random.IntN(12)) * time.Second
		testbed.Check(t, box.Ban([]netip.Prefix{prefix}, now, length))
		if now.Add(length).After(ends[prefix]) {
			ends[prefix] = now.Add(length)
		}
		for _, recent := range queue[max(i-12, 0) : i+1] {
			for _, addr := range append(edges(recent), nearbyPrefix(random).Addr()) {
				want := false
				for banned, end := range ends {
					want = want || banned.Contains(addr) && now.Before(end)
				}
				packet := frame.UDP(addr, addr.Next(), 53).Append(nil)
				v, err := box.Run(packet, len(packet), now)
				testbed.Check(t, err)
				if seen[want]++; (v.Reason == maps.Banned) != want {
					t.Fatalf("after the ban of %s, %s got %+v, want banned: %v", prefix, addr, v, want)
				}
			}
		}
		now = now.Add(time.Second)
	}
	if seen[true] < 1000 || seen[false] < 1000 {
		t.Errorf("the packets were too alike: %v", seen)
	}
}
