package history

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// small returns a store whose files fill after a few records.
func small(t *testing.T) Store {
	s := In(t.TempDir(), "host")
	s.changes.growth, s.changes.budget = 4<<10, 256<<10
	check(t, s.Begin(&State{}))
	return s
}

func ends(bans []Ban) map[lift]int64 {
	all := map[lift]int64{}
	for _, b := range bans {
		all[lift{b.Source, b.Tag}] = b.Until.UnixMilli()
	}
	return all
}

func TestReplayAgreesWithAPlainModelInBoundedDisk(t *testing.T) {
	s, dice := small(t), rand.New(rand.NewPCG(1, 2))
	holding, waiting := map[lift]int64{}, map[lift]int64{}
	move := func(from, to map[lift]int64) {
		for key, end := range from {
			to[key] = max(to[key], end)
		}
		clear(from)
	}
	for step := range 400 {
		source := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(dice.IntN(16))}), 32-dice.IntN(2)*dice.IntN(4)).Masked()
		ban := Ban{Source: source, Tag: []string{"", "a b", "c"}[dice.IntN(3)], Until: time.Now().Add(time.Hour + time.Duration(dice.IntN(1e6))*time.Second)}
		r := Record{Time: time.Now(), Kind: Banned, Bans: []Ban{ban}}
		switch roll := dice.IntN(100); {
		case roll < 65:
			move(ends(r.Bans), holding)
		case roll < 90:
			r.Kind = Lifted
			for _, bans := range []map[lift]int64{holding, waiting} {
				maps.DeleteFunc(bans, func(key lift, _ int64) bool {
					return source.Overlaps(key.within) && source.Bits() <= key.within.Bits() && (ban.Tag == "" || ban.Tag == key.tag)
				})
			}
		case roll < 94:
			r.Kind, r.Bans = Start, nil
			move(holding, waiting)
		case roll < 99:
			r.Kind, r.Bans = Restore, nil
			move(waiting, holding)
		default:
			r.Kind, r.Bans = Stop, nil
			clear(holding)
			clear(waiting)
		}
		check(t, s.Add(r))
		state, err := s.Now()
		check(t, err)
		if !maps.Equal(ends(state.Bans), holding) || !maps.Equal(ends(state.Waiting), waiting) || len(state.Bans) != len(holding) {
			t.Fatalf("after step %d, a %s: %v hold and %v wait, want %v and %v", step, r.Kind, state.Bans, state.Waiting, holding, waiting)
		}
	}
	if names, _ := s.changes.Names(); len(names) > 4 || names[0] == "host.changes.000000001.log" {
		t.Errorf("the oldest files were not removed: %v", names)
	}
}

func banOf(n int) Record {
	return Record{Time: time.Now(), Kind: Banned, Bans: []Ban{{Source: netip.MustParsePrefix(fmt.Sprintf("10.0.0.%d/32", n))}}}
}

func TestAPowerCutAtAnyByteCostsOnlyTheLastRecord(t *testing.T) {
	s := small(t)
	check(t, s.Add(banOf(1)))
	path := s.changes.Path("host.changes.000000001.log")
	before, err := os.ReadFile(path)
	check(t, err)
	torn, err := banOf(2).appendTo(nil)
	check(t, err)
	for cut := 2; cut < len(torn)-1; cut++ {
		check(t, os.WriteFile(path, append(before, torn[:cut]...), 0o600))
		if state, _ := s.Now(); state.Damage != nil {
			t.Fatalf("cut after %d bytes: %v", cut, state.Damage)
		}
		check(t, s.Add(banOf(3)))
		state, err := s.Now()
		check(t, err)
		if len(state.Bans) != 2 || state.Bans[1].Source.Addr().As4()[3] != 3 || state.Damage != nil {
			t.Fatalf("cut after %d bytes: %v hold, and the damage is %v", cut, state.Bans, state.Damage)
		}
	}
}

func TestALostRecordIsReported(t *testing.T) {
	s := small(t)
	check(t, s.Begin(&State{Bans: banOf(1).Bans}))
	path := s.changes.Path("host.changes.000000002.log")
	begun, err := os.ReadFile(path)
	check(t, err)
	added, err := banOf(2).appendTo(nil)
	check(t, err)
	added[len(added)-5]++
	for name, text := range map[string]string{"a cut in what was carried": string(begun[:len(begun)-5]), "a changed last line": string(begun) + string(added)} {
		check(t, os.WriteFile(path, []byte(text), 0o600))
		if state, _ := s.Now(); state.Damage == nil {
			t.Errorf("%s is not reported", name)
		}
	}
}

func TestMoments(t *testing.T) {
	now := time.Date(2030, 1, 2, 9, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"03:12": "01-02 03:12:00", "3:12:30": "01-02 03:12:30", "23:00": "01-01 23:00:00", "2h ago": "01-02 07:00:00",
		" 90 Minutes Ago": "01-02 07:30:00", "1d ago": "01-01 09:00:00", "2030-01-02T03:12:00Z": "01-02 04:12:00",
		"2030-01-02t03:12:00.5+01:00": "01-02 03:12:00", "2030-01-01 03:12": "01-01 03:12:00", "03:12 UTC": "01-02 04:12:00",
		"2031-01-01T00:00:00Z": "", "25:00": "", "ago": "", "-2h ago": "", "2h": "", "": "",
	} {
		got, err := ParseMoment(text, now)
		if (err != nil) != (want == "") || err == nil && got.In(now.Location()).Format("01-02 15:04:05") != want {
			t.Errorf("%q is %v, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzParseRecord(f *testing.F) {
	line, _ := banOf(1).appendTo(nil)
	f.Add(line[1 : len(line)-1])
	f.Fuzz(func(t *testing.T, line []byte) {
		if r, err := parseRecord(line); (r == nil) == (err == nil) {
			t.Errorf("%q gave %v and %v", line, r, err)
		}
		_, _ = parseBan(string(line))
	})
}
