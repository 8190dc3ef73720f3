package incident

import (
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

var (
	epoch  = time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)
	server = netip.MustParseAddr("192.0.2.1")
)

// night feeds a tracker simulated seconds, and notes its news.
type night struct {
	*Tracker
	random *rand.Rand
	second int
	status control.Status
	holds  []Hold
	news   []Change
}

func newNight(usual float64) *night {
	return &night{Tracker: NewTracker(usual, 0, nil), random: rand.New(rand.NewPCG(1, 2)), status: control.Status{Policy: policy.New()}}
}

// run has seconds of one kind of packet. With no source it is forged, and with no port it goes to any.
func (n *night) run(seconds, rate int, kind control.Sample) {
	const samples = 25
	for range seconds {
		before := n.status
		n.status.Reasons = map[control.Reason]control.Count{maps.Within: before.Reasons[maps.Within], maps.Source: before.Reasons[maps.Source]}
		n.status.Add(control.Cell{Reason: kind.Reason, Packets: uint64(rate), Bytes: uint64(rate * 100)})
		n.second++
		s := &Second{End: epoch.Add(time.Duration(n.second) * time.Second), Length: time.Second, Before: &before, After: &n.status, Holds: n.holds}
		s.Receiver = func(_, local netip.AddrPort) sockets.Receiver {
			return map[uint16]sockets.Receiver{51820: sockets.Listener, 40000: sockets.Connected}[local.Port()]
		}
		for range min(rate, samples) {
			p := kind
			p.Destination, p.Weight, p.Frame = server, max(rate/samples, 1), make([]byte, 128)
			if !p.Source.IsValid() {
				p.Source = netip.AddrFrom4([4]byte{10, byte(n.random.Int()), byte(n.random.Int()), byte(n.random.Int())})
			}
			if p.Port == 0 {
				p.Port = uint16(n.random.Int())
			}
			p.Time = s.End
			s.Samples = append(s.Samples, p)
		}
		if change := n.Add(s); change != None && change != Grew {
			n.news = append(n.news, change)
		}
	}
}

func udp(port uint16, reason control.Reason) (p control.Sample) {
	p.Protocol, p.Port, p.Reason = policy.UDP, port, reason
	return p
}

func (n *night) calm(seconds int) { n.run(seconds, 100, udp(53, maps.Within)) }

func (n *night) wantNews(t *testing.T, want ...Change) {
	t.Helper()
	if !slices.Equal(n.news, want) {
		t.Fatalf("news %q, want %q", n.news, want)
	}
}

func TestAFloodIsOneIncidentDroppedOrNot(t *testing.T) {
	for _, reason := range []control.Reason{maps.Within, maps.Source} {
		n := newNight(0)
		n.calm(60)
		n.run(2, 15_000, udp(53, reason))
		n.wantNews(t, Began)
		n.run(28, 20_000, udp(53, reason))
		n.calm(400)
		n.wantNews(t, Began, Over)
		i := n.Incident()
		if victim, _ := i.Victim(); i.ID != "20260102-030100" || i.Length() != 30*time.Second || i.Pulses != 1 || i.Peak.Packets != 20_000 ||
			i.Passed+i.Dropped != 590_000 || victim.String() != "udp/53 at 192.0.2.1" || len(i.Sources) > 0 || len(i.Timeline.Points) != 35 {
			t.Errorf("%s: %+v", reason, i)
		}
	}
}

func TestAnIncidentNamesTheFloodedDomain(t *testing.T) {
	n, flood := newNight(100), udp(53, maps.Source)
	flood.Payload = dns.Question{Name: "\x04x7k2\x04\x1b[2j\x02co\x02uk", Type: 16}.Query(1)
	n.calm(30)
	n.run(10, 50_000, flood)
	i := n.Incident()
	if len(i.Domains) != 1 || i.Domains[0] != (Asked{`\027\0912j.co.uk`, i.Offered()}) || len(i.DNSTypes) != 1 || i.DNSTypes[0].Name != "txt" {
		t.Errorf("of %d packets, %v and %v", i.Offered(), i.Domains, i.DNSTypes)
	}
}

func TestAnIncidentKeepsAHoldAsItBegan(t *testing.T) {
	n, began := newNight(100), Hold{"udp/53", 430, "it serves about 430/s"}
	n.calm(30)
	for _, hold := range []Hold{began, {"udp/53", 490, "it serves about 100/s"}} {
		n.holds = []Hold{hold}
		n.run(5, 15_000, udp(53, maps.Source))
	}
	if holds := n.Incident().Holds; !slices.Equal(holds, []Hold{began}) {
		t.Errorf("its holds are %v", holds)
	}
}

func TestPulsesAreOneIncident(t *testing.T) {
	for _, pause := range []int{5, 25, 45, 120, 280} {
		n := newNight(0)
		for range 5 {
			n.run(3, 15_000, udp(53, maps.Source))
			n.calm(pause)
		}
		n.calm(400)
		if i := n.Incident(); len(n.news) > 4 || i.Pulses != 5 || !i.Start.Equal(epoch) || i.State != Ended {
			t.Errorf("pauses of %d s gave %q and %d pulses from %s", pause, n.news, i.Pulses, i.Start)
		}
	}
}

func TestAFloodOfAnotherVictimIsAnotherIncident(t *testing.T) {
	n := newNight(0)
	n.run(5, 15_000, udp(53, maps.Source))
	n.calm(60)
	n.run(5, 15_000, udp(0, maps.Source))
	n.wantNews(t, Began, Over, Began)
	if victim, _ := n.Incident().Victim(); victim.Port != 0 {
		t.Errorf("a flood of all ports hit %s", victim)
	}
}

func TestAFarBiggerFloodEndsAnEndlessIncident(t *testing.T) {
	for _, reason := range []control.Reason{maps.Within, maps.Source} {
		n, steady := newNight(0), udp(53, maps.Source)
		n.run(600, 1000, steady)
		n.run(1, 50_000, steady) // one burst is no flood, and hides none
		n.run(60, 1000, steady)
		n.wantNews(t, Began)
		n.run(5, 4000, udp(53, reason))
		for range 5 {
			n.run(3, 20_000, udp(53, reason))
			n.run(200, 1000, steady)
		}
		n.wantNews(t, Began, Over, Began, Over, Resumed) // as on a calm host
		if i := n.Incident(); !i.Start.Equal(epoch.Add(666*time.Second)) || i.Peak.Packets != 20_000 {
			t.Errorf("%s: it began at %s, and its peak is %+v", reason, i.Start, i.Peak)
		}
		n.run(3600, 1000, steady)
		n.wantNews(t, Began, Over, Began, Over, Resumed, Over)
		n.calm(600)
		n.run(2, 1000, steady) // after a long calm that is news again
		n.wantNews(t, Began, Over, Began, Over, Resumed, Over, Began)
	}
}

func TestAFloodThatBuildsUpOrGetsDroppedIsOneIncident(t *testing.T) {
	n := newNight(0)
	for rate := 3000; rate < 1_000_000; rate *= 3 {
		n.run(15, rate, udp(53, maps.Within))
	}
	n.run(200, 1_000_000, udp(53, maps.Within))
	n.run(200, 1_000_000, udp(53, maps.Source))
	n.wantNews(t, Began)
}

func TestWhatIsNoFlood(t *testing.T) {
	upload, tunnel := udp(443, maps.Within), udp(51820, maps.Within)
	upload.Source, upload.Protocol, upload.TCPFlags = netip.MustParseAddr("198.51.100.1"), policy.TCP, policy.FlagACK
	tunnel.Source, tunnel.Length = upload.Source, 1400
	n := newNight(0)
	n.run(60, 80_000, upload)
	n.run(60, 80_000, tunnel)
	n.run(1, 50_000, udp(53, maps.Source))
	n.run(60, 500, udp(53, maps.Source))
	for rate := 500; rate < 100_000; rate += rate / 20 { // a busy morning
		n.run(60, rate, udp(53, maps.Within))
	}
	n.wantNews(t)
	busy := newNight(40_000)
	busy.run(60, 100_000, udp(53, maps.Within))
	busy.wantNews(t)
}

func TestAUDPStreamIsATransferIfSomethingReceivesIt(t *testing.T) {
	for name, c := range map[string]struct {
		port          uint16
		length        int
		forged, flood bool
	}{
		"an upload":              {port: 51820, length: 1400},
		"a download":             {port: 40000, length: 1400},
		"one in small datagrams": {port: 40000, length: 200},
		"requests":               {port: 51820, length: 200, flood: true},
		"to a closed port":       {port: 9, length: 1400, flood: true},
		"to every port":          {length: 1400, flood: true},
		"from forged sources":    {port: 51820, length: 1400, forged: true, flood: true},
	} {
		n, kind := newNight(0), udp(c.port, maps.Within)
		if kind.Length = c.length; !c.forged {
			kind.Source = netip.MustParseAddr("198.51.100.1")
		}
		if n.run(10, 80_000, kind); n.Ongoing() != c.flood {
			t.Errorf("%s gave %q", name, n.news)
		}
	}
}

func TestFragmentsBelongToTheirTransferAndReflectorsToNone(t *testing.T) {
	left := func(senders int) int {
		var samples []control.Sample
		for i := range 10 * senders {
			first := udp(51820, maps.Within)
			first.Source, first.Destination, first.SourcePort = netip.AddrFrom4([4]byte{10, 0, 0, byte(i % senders)}), server, 389
			first.Length, first.Weight = 1500, 100
			later := first
			later.SourcePort, later.Port, later.Headless = 0, 0, true
			samples = append(samples, first, later)
		}
		return len(withoutTransfers(samples, func(_, _ netip.AddrPort) sockets.Receiver { return sockets.Listener }))
	}
	if few, many := left(4), left(200); few != 0 || many < 3000 {
		t.Errorf("%d samples of 4 senders count, and %d of 200", few, many)
	}
}

func TestALongFloodTakesBoundedRoom(t *testing.T) {
	n := newNight(0)
	for i := range 500 {
		kind := udp(uint16(1+i), maps.Source)
		kind.Source = netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})
		n.run(3, 1_000_000, kind)
	}
	record, _ := json.Marshal(n.Incident())
	frames := n.Frames()
	if covered := frames[len(frames)-1].Time.Sub(frames[0].Time); len(record) > 64<<10 || len(frames) > mostFrames || covered < 1200*time.Second {
		t.Errorf("a record of %d bytes, and %d frames over %s", len(record), len(frames), covered)
	}
}

func TestTheStoreKeepsTheNewest(t *testing.T) {
	n, store := newNight(0), StoreIn(filepath.Join(t.TempDir(), "new"))
	n.run(5, 15_000, udp(53, maps.Source))
	i := n.Incident()
	first := epoch.Format(idLayout)
	theirs := []string{first + ".notes.txt", first + ".json.bak", "." + first + ".json.swp", "20010101-000000.pcapng", "20010102-000000.json"}
	for minute := range kept + 3 {
		i.ID = epoch.Add(time.Duration(minute) * time.Minute).Format(idLayout)
		if err := store.Save(i, []byte("frames")); err != nil {
			t.Fatal(err)
		}
		if minute < len(theirs) && os.WriteFile(store.folder.Path(theirs[minute]), []byte("{}"), 0o600) != nil {
			t.Fatal("cannot write a user's file")
		}
	}
	files, _ := os.ReadDir(store.folder.Path(""))
	all, unread, err := store.List()
	if err != nil || len(unread) != 1 || len(all) != kept || len(files) != 2*kept+len(theirs) || all[0].ID != i.ID {
		t.Fatalf("%d incidents in %d files: %v, %v", len(all), len(files), unread, err)
	}
}

// The file in testdata is of version 1, which must always open.
func TestStoredIncidents(t *testing.T) {
	const id = "20260102-030100"
	stored, err := os.ReadFile("testdata/incidents/" + id + recordSuffix)
	if err != nil {
		t.Fatal(err)
	}
	i, err := StoreIn("testdata").Find(id)
	if err != nil {
		t.Fatal(err)
	}
	var want, got any
	again, _ := json.Marshal(i)
	if json.Unmarshal(stored, &want) != nil || json.Unmarshal(again, &got) != nil || !cmp.Equal(want, got) {
		t.Errorf("read back (-stored +got):\n%s", cmp.Diff(want, got))
	}
	store := StoreIn(t.TempDir())
	for content, problem := range map[string]string{
		string(stored[:len(stored)/2]): "damaged", "": "damaged", `{"version": 1, "id": "` + id + `"}`: "damaged", `{"version": 2, "peak": 3}`: "upgrade",
	} {
		if err := store.folder.WriteFile(id+recordSuffix, []byte(content)); err != nil {
			t.Fatal(err)
		}
		if all, unread, err := store.List(); err != nil || len(all) > 0 || len(unread) != 1 || !strings.Contains(unread[0].Error(), problem) {
			t.Errorf("%q gave %v, %v", content, unread, err)
		}
	}
}
