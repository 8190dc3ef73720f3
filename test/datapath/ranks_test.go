package datapath

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/test/worlds"
)

// modelled is a box that is held to a model at every packet.
type modelled struct {
	*box
	model *model
	ranks map[maps.Rank]outcome
}

func newModelled(t *testing.T, text string, start time.Time) *modelled {
	b := &modelled{newUnusedBox(t), newModel(t, testbed.Policy(t, text)), map[maps.Rank]outcome{}}
	b.now = start
	b.apply(text)
	return b
}

func (b *modelled) Judge(start []byte, length int, clock time.Duration) (pass bool, answer []byte) {
	b.now, b.buffer = time.Unix(0, int64(clock)), append(append(b.buffer[:0], start...), make([]byte, length-len(start))...)
	v := b.compareFrame(b.model)
	o := b.ranks[v.Rank]
	o.count(!v.Drop)
	b.ranks[v.Rank] = o
	return !v.Drop, v.Answer
}

// shortened leaves a world a few seconds of calm and of flood, with so many packets at most in the flood.
func shortened(w *worlds.World, packets float64) *worlds.World {
	w.Calm, w.Length, w.Late = min(w.Calm, 4*time.Second), min(w.Length, 3*time.Second), min(w.Late, time.Second/4)
	if w.Flood != nil {
		w.Length = w.Late + min(w.Length, time.Duration(packets/w.Flood.Size/float64(w.Capacity)*float64(time.Second)))
	}
	return w
}

func TestWorldsAgreeWithTheModel(t *testing.T) {
	t.Parallel()
	names := sized([]string{"forged-50x", "attached-late", "stubs-sent-twice", "firewalls"}, []string{"firewalls"})
	all := slices.DeleteFunc(worlds.Named(), func(w *worlds.World) bool { return !slices.Contains(names, w.Name) })
	for seed := range sized[uint64](4, 0) {
		all = append(all, worlds.Generate(seed+1))
	}
	for _, w := range all {
		t.Run(fmt.Sprint(w.Name, " seed ", w.Seed), func(t *testing.T) {
			b := newModelled(t, w.Policy(), time.Unix(0, int64(w.Clock)))
			shortened(w, sized(25_000.0, 5000)).Play(b)
			t.Log(b.ranks)
			if len(b.ranks) < 3 {
				t.Errorf("its packets had only these ranks: %v", b.ranks)
			}
			isSampled := false
			for _, s := range b.model.ranker.services {
				isSampled = isSampled || s.stride > 5
			}
			if w.Name == "forged-50x" && !isSampled {
				t.Error("the flood was too slow to be counted by sample")
			}
		})
	}
}

// floodOfMillions plays a few seconds of calm and a moment of 3M packets a second. It
// returns how each stream's packets were ranked in the flood, and how many of them passed.
func floodOfMillions(start time.Time, judge func(frame []byte, at time.Time) maps.Verdict) map[string]map[string]int {
	seen := map[string]map[string]int{}
	bots := &stream{packet: func(n int) frame.Packet { return udp(scattered(n%5000), 53) }}
	known, visitors, forged := from(4000, 8000, 53), spoofed(1000, ofLength(udp(client4, 53), 90)), spoofed(0, udp(client6, 53))
	names := map[*stream]string{known: "known clients", visitors: "visitors", forged: "forged sources", bots: "bots"}
	play := func(length time.Duration) {
		for _, name := range names {
			seen[name] = map[string]int{}
		}
		interleave(start, start.Add(length), []*stream{known, visitors, forged, bots}, func(s *stream) {
			v, counts := judge(s.packet(s.total).Bytes(), s.due), seen[names[s]]
			counts["sent"]++
			counts[v.Rank]++
			if !v.Drop {
				counts["passed"]++
			}
		})
		start = start.Add(length)
	}
	play(3 * time.Second)
	forged.rate, bots.rate = 2_000_000, 1_000_000
	play(sized(60*time.Millisecond, 10*time.Millisecond))
	return seen
}

// A live limiter has keys of its own, so chance differs, and it takes tokens in batches.
func TestLiveTrafficAndReplayRankAlikeAtMillionsOfPacketsASecond(t *testing.T) {
	const text = "capacity: [{rate: 200k/s}]"
	host, b := newLive(t, text), ownBox(t)
	b.start(text)
	live := floodOfMillions(time.Unix(0, int64(maps.SystemClock{}.Now())), host.trials())
	replayed := floodOfMillions(b.now, func(data []byte, at time.Time) maps.Verdict {
		b.now = at
		return b.run(data, len(data))
	})
	t.Logf("live: %v\nreplayed: %v", live, replayed)
	for name, counts := range replayed {
		for _, what := range append([]string{"passed"}, maps.Ranks...) {
			if difference := live[name][what] - counts[what]; max(difference, -difference) > counts["sent"]/25+3 {
				t.Errorf("of %d packets of %s, %s: %d live, and %d in replay", counts["sent"], name, what, live[name][what], counts[what])
			}
		}
	}
}
