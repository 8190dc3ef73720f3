package bans

import (
	"encoding/binary"
	gomaps "maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// rig is a limiter's maps, with a clock that the test moves.
type rig struct {
	*maps.Maps
	now     time.Time
	noRules *maps.Generation
}

func (r *rig) Now() uint64      { return uint64(r.now.UnixNano()) }
func (*rig) UnixOffset() uint64 { return 0 }
func (*rig) Simulated() bool    { return true }

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	testbed.RequireRoot(t)
	r, store := &rig{now: epoch, noRules: &maps.Generation{}}, &maps.Handles{}
	r.noRules.Policy = policy.New()
	var err error
	r.Maps, err = maps.Create(store, r)
	testbed.Check(t, err)
	t.Cleanup(func() {
		testbed.Check(t, r.Close())
		testbed.Check(t, maps.RemoveAll(store, "", nil))
	})
	return r
}

type tagged struct {
	source netip.Prefix
	tag    string
}

func (r *rig) list(t *testing.T) map[tagged]time.Time {
	t.Helper()
	bans := map[tagged]time.Time{}
	testbed.Check(t, r.EachBan(r.noRules, func(b maps.Ban) { bans[tagged{b.Source, b.Tag}] = b.Until }))
	return bans
}

func TestTagsAndPrefixesAgainstAModel(t *testing.T) {
	r := newRig(t)
	random, want := rand.New(rand.NewPCG(3, 4)), map[tagged]time.Time{}
	var prefixes []netip.Prefix
	for range 12 {
		prefixes = append(prefixes, nearbyPrefix(random))
	}
	for step := range 600 {
		prefix, tag := prefixes[random.IntN(len(prefixes))], []string{"", "sshd", "recidive", "web"}[random.IntN(4)]
		if random.IntN(5) > 0 {
			length := time.Duration(1+random.IntN(200)) * time.Second
			testbed.Check(t, r.AddBans(maps.NewBans([]netip.Prefix{prefix, prefix}, tag, length)))
			if key := (tagged{prefix, tag}); r.now.Add(length).After(want[key]) {
				want[key] = r.now.Add(length)
			}
		} else {
			before := len(want)
			gomaps.DeleteFunc(want, func(b tagged, _ time.Time) bool {
				return prefix.Contains(b.source.Addr()) && prefix.Bits() <= b.source.Bits() && (tag == "" || tag == b.tag)
			})
			if lifted, err := r.LiftBans(r.noRules, []netip.Prefix{prefix}, tag); err != nil || lifted != before-len(want) {
				t.Fatalf("step %d lifted %d bans (%v), want %d", step, lifted, err, before-len(want))
			}
		}
		r.now = r.now.Add(time.Second)
		gomaps.DeleteFunc(want, func(_ tagged, end time.Time) bool { return !end.After(r.now) })
		if got := r.list(t); !gomaps.EqualFunc(got, want, time.Time.Equal) {
			t.Fatalf("after step %d the bans are\n%v, want\n%v", step, got, want)
		}
		for b := range want {
			if !r.IsBanned(b.source.Addr()) {
				t.Fatalf("after step %d, %s is listed but not banned", step, b.source)
			}
		}
	}
}

func addresses(first, count int) []netip.Prefix {
	sources := make([]netip.Prefix, count)
	for i := range sources {
		sources[i] = netip.PrefixFrom(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(11<<24+first+i)))), 32)
	}
	return sources
}

func TestEndedBansMakeRoomAndTheRestSurvive(t *testing.T) {
	r := newRig(t)
	testbed.Check(t, r.Ban(addresses(0, 10), maps.Forever))
	for round, count := range []int{3000, 3000, 9000, 1, 4000, 4000} {
		testbed.Check(t, r.Ban(addresses(10_000*(round+1), count), time.Minute))
		if got := len(r.list(t)); got != 10+count {
			t.Fatalf("round %d: %d bans hold, want %d", round, got, 10+count)
		}
		r.now = r.now.Add(time.Minute)
	}
}

func TestBansOfLayout1AreAdopted(t *testing.T) {
	r := newRig(t)
	old, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 8, ValueSize: 8, MaxEntries: 8})
	testbed.Check(t, err)
	defer old.Close()
	for source, until := range map[uint64]uint64{
		0xffffffff_c6336407: r.Now() + uint64(time.Hour), 0x20010db8_00070007: math.MaxUint64, 0xffffffff_c6336408: r.Now(),
	} {
		testbed.Check(t, old.Put(source, until))
	}
	testbed.Check(t, r.AdoptLayout1Bans(old))
	want := map[tagged]time.Time{
		{source: netip.MustParsePrefix("198.51.100.7/32")}:   epoch.Add(time.Hour),
		{source: netip.MustParsePrefix("2001:db8:7:7::/64")}: {},
	}
	if got := r.list(t); !gomaps.EqualFunc(got, want, time.Time.Equal) {
		t.Errorf("the bans are %v, want %v", got, want)
	}
}
