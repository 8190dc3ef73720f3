package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

func publish(t *testing.T, f *Fleet, text string) *storedPolicy {
	t.Helper()
	_, err := f.Apply(t.Context(), testbed.Policy(t, text), Options{})
	testbed.Check(t, err)
	return settled(t, f)
}

func settled(t *testing.T, f *Fleet) *storedPolicy {
	t.Helper()
	stored, err := f.readPolicy(t.Context(), settledSlot)
	testbed.Check(t, err)
	return stored
}

func fetch(t *testing.T, f *Fleet, stored *storedPolicy, live *policy.Policy) error {
	t.Helper()
	b, err := decodePolicy(stored.body)
	testbed.Check(t, err)
	return f.fetchLists(t.Context(), stored, b.Policy, live)
}

func TestADamagedListIsDiscardedUnlessTheHostHasIt(t *testing.T) {
	f, server := newFleet(t)
	const text = "deny: [203.0.113.0/24]"
	stored := publish(t, f, text)
	testbed.Check(t, fetch(t, f, stored, policy.New()))

	server.Do("HSET", f.prefix+"policy", pieceName(testbed.Policy(t, text).Deny[0].Addresses.Digest, 0), "garbage")
	testbed.Check(t, fetch(t, f, stored, testbed.Policy(t, text)))
	wantError(t, fetch(t, f, stored, policy.New()), "damaged")
	if settled(t, f) != nil {
		t.Error("the damaged policy stays in the way of a good copy")
	}
}

func TestAPolicyReplacedWhileItIsReadIsNotTakenForDamaged(t *testing.T) {
	f, _ := newFleet(t)
	old := publish(t, f, "deny: [203.0.113.1]")
	next := publish(t, f, "deny: [203.0.113.2]")
	if err := fetch(t, f, old, policy.New()); !errors.Is(err, errSuperseded) || settled(t, f).head != next.head {
		t.Errorf("got %v", err)
	}
}

func TestStampsOrderPoliciesWhateverRedissClock(t *testing.T) {
	f, _ := newFleet(t)
	first := stampOf(publish(t, f, "deny: [203.0.113.1]").head)
	empty, err := encodePolicy(policy.New(), false)
	testbed.Check(t, err)
	testbed.Check(t, f.restorePolicy(t.Context(), first-1, empty))
	if stampOf(settled(t, f).head) != first {
		t.Error("an older policy was restored over a newer")
	}

	// As after a failover to a Redis whose clock is a day behind.
	ahead := first + stamp((24 * time.Hour).Microseconds())
	testbed.Check(t, f.restorePolicy(t.Context(), ahead, empty))
	if next := stampOf(publish(t, f, "deny: [203.0.113.2]").head); next <= ahead {
		t.Errorf("stamp %d does not follow %d, so hosts would ignore it", next, ahead)
	}
}

func TestOneHostAtATimeRestores(t *testing.T) {
	f, _ := newFleet(t)
	for i, c := range []struct {
		latest stamp
		want   bool
	}{{5, true}, {5, false}, {4, false}, {6, true}} {
		if got, err := f.takeTurn(t.Context(), "policy", c.latest); err != nil || got != c.want {
			t.Errorf("host %d: got %t, %v", i, got, err)
		}
	}
}

func manySources(from, count int) (sources []netip.Prefix) {
	for n := range count {
		sources = append(sources, netip.PrefixFrom(address(uint32(from+n)), 32))
	}
	return sources
}

func TestAHostReadsOnlyNewBans(t *testing.T) {
	t.Parallel()
	f, server := newFleet(t)
	read := func(from cursor, count int, whole bool) cursor {
		t.Helper()
		news, err := f.readBans(t.Context(), from)
		testbed.Check(t, err)
		if len(news.bans) != count || news.whole != whole {
			t.Fatalf("read %d bans, whole: %t; want %d, %t", len(news.bans), news.whole, count, whole)
		}
		return news.next
	}
	impose := func(sources []netip.Prefix, length time.Duration) {
		_, err := f.banAll(t.Context(), sources, "", length, Options{})
		testbed.Check(t, err)
	}
	impose(manySources(0, 2*banPage+1), time.Hour)
	at := read(cursor{}, 2*banPage+1, true)
	at = read(at, 0, false)
	impose(manySources(0, 3), time.Hour)
	impose(manySources(1e6, 3), time.Microsecond)
	at = read(at, 3, false)

	server.Do("DEL", f.prefix+"banlog") // as when Redis evicts a key
	read(at, 0, true)
}

func TestTheLossOfAnyKeyOfBansMakesHostsRestoreThem(t *testing.T) {
	f, server := newFleet(t)
	for _, key := range []string{"bans", "banlog", "banexpiry", "banendings"} {
		_, err := f.banAll(t.Context(), manySources(0, 3), "", time.Hour, Options{})
		testbed.Check(t, err)
		before, err := f.readBans(t.Context(), cursor{})
		testbed.Check(t, err)
		server.Do("DEL", f.prefix+key)
		after, err := f.readBans(t.Context(), before.next)
		testbed.Check(t, err)
		if !after.whole || len(after.bans) != 0 {
			t.Errorf("the loss of %s goes unnoticed", key)
		}
	}
}

func TestBansAreNeverShortenedAndSurviveRestoring(t *testing.T) {
	f, server := newFleet(t)
	sources := sourcesOf("203.0.113.1", "2001:db8::", "203.0.113.3")
	for _, step := range []func() (*Change, error){
		func() (*Change, error) { return f.banAll(t.Context(), sources, "", time.Hour, Options{}) },
		func() (*Change, error) { return f.banAll(t.Context(), sources[1:], "", control.Forever, Options{}) },
		func() (*Change, error) { return f.banAll(t.Context(), sources, "", time.Minute, Options{Force: true}) },
		func() (*Change, error) {
			change, _, err := f.Unban(t.Context(), sources[2:], "")
			return change, err
		},
	} {
		_, err := step()
		testbed.Check(t, err)
	}
	for range 2 {
		news, err := f.readBans(t.Context(), cursor{})
		testbed.Check(t, err)
		hour, forever, lifted := news.bans[banKey{source: sources[0]}], news.bans[banKey{source: sources[1]}], news.bans[banKey{source: sources[2]}]
		if hour.left().Round(time.Minute) != time.Hour || !hour.forced || forever.left() < endless/2 || lifted.left() > 0 || lifted.lifted == 0 {
			t.Fatalf("got %+v", news.bans)
		}
		server.Do("FLUSHALL")
		testbed.Check(t, f.restoreBans(t.Context(), slices.Collect(maps.Keys(news.bans)), news.bans))
	}
}

func TestBansPastTheLimitChangeNothing(t *testing.T) {
	t.Parallel()
	f, _ := newFleet(t)
	_, err := f.banAll(t.Context(), manySources(0, maxBans+1), "", time.Hour, Options{})
	wantError(t, err, "too many")
	_, err = f.banAll(t.Context(), manySources(0, maxBans-1), "", time.Hour, Options{})
	testbed.Check(t, err)
	_, err = f.banAll(t.Context(), manySources(maxBans-2, 3), "", time.Hour, Options{})
	wantError(t, err, fmt.Sprint("at most ", maxBans))
	_, _, err = f.Unban(t.Context(), manySources(maxBans-2, 3), "")
	testbed.Check(t, err)
	_, err = f.banAll(t.Context(), manySources(0, 3), "", 2*time.Hour, Options{})
	testbed.Check(t, err)
	if count, err := f.countBans(t.Context()); err != nil || count != maxBans-2 {
		t.Errorf("%d bans hold (%v)", count, err)
	}

	// Lifted bans take no room.
	_, _, err = f.Unban(t.Context(), []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}, "")
	testbed.Check(t, err)
	_, err = f.banAll(t.Context(), manySources(2*maxBans, 3), "", time.Hour, Options{})
	testbed.Check(t, err)
	if count, err := f.countBans(t.Context()); err != nil || count != 3 {
		t.Errorf("%d bans hold (%v), want 3", count, err)
	}
}

func TestTooManyUnbansPushOutTheOldestAndNoBan(t *testing.T) {
	f, _ := newFleet(t)
	sources := manySources(0, 5)
	_, err := f.banAll(t.Context(), sources[:1], "", time.Minute, Options{})
	testbed.Check(t, err)
	for _, i := range []int{4, 3, 1, 2} {
		_, _, err = f.Unban(t.Context(), sources[i:i+1], "")
		testbed.Check(t, err)
	}
	const room = 3
	_, err = f.run(t.Context(), bansScript, "holding", keepUnban.Microseconds(), room)
	testbed.Check(t, err)
	news, err := f.readBans(t.Context(), cursor{})
	testbed.Check(t, err)
	want := []banKey{{source: sources[0]}, {source: sources[1]}, {source: sources[2]}}
	if got := distinct(slices.Collect(maps.Keys(news.bans))); !slices.Equal(got, want) {
		t.Errorf("Redis kept %v, want %v", got, want)
	}
}

func FuzzDecodePolicy(f *testing.F) {
	seed, _ := json.Marshal(body{Format: format, Policy: testbed.Policy(f, "deny: [192.0.2.1]\nrules: [{name: r, limits: [{rate: 1/s, fleet: true}]}]")})
	f.Add(seed)
	f.Add([]byte(`{"format":1}`))
	f.Add([]byte(`{"format":1,"policy":{"mode":"enforce","deny":[{}]}}`))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		b, err := decodePolicy(encoded)
		if err != nil {
			if !isFinal(err) {
				t.Fatalf("hosts would try for ever: %v", err)
			}
			return
		}
		listsOf(b.Policy)
		for _, l := range fleetLimits(b.Policy) {
			if !(l.perSecond > 0) {
				t.Fatalf("%+v has no rate", l)
			}
		}
	})
}

func FuzzParseBan(f *testing.F) {
	f.Add("203.0.113.1/32", "5 0 9007199254740991 1")
	f.Add("0.0.0.0/0 a tag", "5 0 100 0")
	f.Add("::ffff:203.0.113.1/128", "-5 -9223372036854775808 -1 0")
	f.Fuzz(func(t *testing.T, name, entry string) {
		key, b, ok := parseBan([]string{name, entry}, 50)
		if ok && (control.CheckBan(control.NewBan{Source: key.source, Tag: key.tag, Length: 1}) != nil || key.source != key.source.Masked() || b.left() > endless) {
			t.Fatalf("accepted %s for %s", key, b.left())
		}
	})
}

func (f *Fleet) banAll(ctx context.Context, sources []netip.Prefix, tag string, length time.Duration, o Options) (*Change, error) {
	var bans []control.NewBan
	for _, source := range sources {
		bans = append(bans, control.NewBan{Source: source, Tag: tag, Length: length})
	}
	return f.AddBans(ctx, bans, o)
}
