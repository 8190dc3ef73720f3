package socket

import (
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
)

func TestLaneAdmitsItsRateAndASecondsBurst(t *testing.T) {
	n, admitted := &lane{perSecond: 100}, 0
	for ms := range 10_000 {
		if n.admits(time.Unix(1e9, 0).Add(time.Duration(ms) * time.Millisecond)) {
			admitted++
		}
	}
	if admitted < 1099 || admitted > 1100 {
		t.Errorf("%d requests in 10 s, want 1100", admitted)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(`{"sources": ["192.0.2.7", "2001:db8::1-2001:db8::9"], "for": "1h", "tag": "shop"}`)
	f.Add(`{"sources": ["::ffff:192.0.2.7"], "for": -1}`)
	f.Fuzz(func(t *testing.T, body string) {
		r, err := readRequest(strings.NewReader(body))
		if err != nil {
			return
		}
		for _, source := range r.sources {
			if err := control.CheckBan(control.NewBan{Source: source, Tag: r.tag, Length: max(r.length, 1)}); err != nil {
				t.Error(err)
			}
		}
	})
}
