package feeds

import (
	"time"

	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// peak is the size from which a feed has lately shrunk. New entries are compared with
// it too, or a feed could dwindle to nothing in steps that each look harmless.
type peak struct {
	Count int       `json:"count"`
	Left  time.Time `json:"left"` // when the feed became smaller
}

const peakLasts = 7 * 24 * time.Hour

func (p peak) check(count int, now time.Time) error {
	if now.Sub(p.Left) > peakLasts {
		return nil
	}
	return lists.CheckCount(p.Count, count)
}

// after returns the peak once a feed has gone from one size to another.
// A doubtful size can only have been accepted by hand, and is the new normal.
func (p peak) after(from, to int, now time.Time) peak {
	if p.Count <= from || now.Sub(p.Left) > peakLasts {
		p = peak{from, now}
	}
	if to >= p.Count || p.check(to, now) != nil {
		return peak{}
	}
	return p
}

// checkPeak says why new entries are too few, by the feed's recent past.
func (c Copies) checkPeak(feed policy.Feed, read *policy.Addresses) error {
	return c.heading(copyName(feed)).Peak.check(read.Count, time.Now())
}
