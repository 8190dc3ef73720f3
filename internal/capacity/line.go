package capacity

import (
	"time"

	"github.com/xdplimit/xdplimit/control/sockets"
)

const (
	// The line of requests is full when an answer takes this long.
	longestWait = 2 * time.Second
	// It is falling behind from this wait on.
	slow = 300 * time.Millisecond
	// Fewer requests than this do not fill it.
	shortestLine = 64
	// A request is in no line if none has been answered for this long.
	standstill = time.Second
	// Nor is it if it has waited this long, beyond twice what others wait for their answers.
	overtaking = 500 * time.Millisecond
	// An answer that took less than this says nothing of the line: it may be a file's, or a handshake's.
	prompt = 100 * time.Millisecond
)

// line is the queue inside a server that accepts every connection. A request is in it only while
// those ahead are being answered, in about the order of their arrival. The others, such as long
// polls, are parked: they wait for something else, and would wait as long with no other traffic.
type line struct {
	waiters  map[sockets.RequestID]waiter
	readAt   time.Time
	movedAt  time.Time
	pace     float64       // answers a second
	meanWait time.Duration // so far, of those in the line
}

type waiter struct {
	since  time.Time
	parked bool
}

// read takes the requests that await an answer now.
func (l *line) read(now time.Time, open []sockets.Request) queue {
	before := l.waiters
	l.waiters = make(map[sockets.RequestID]waiter, len(open))
	for _, r := range open {
		w, known := before[r.ID]
		if !known {
			w.since = now.Add(-r.Age)
		}
		l.waiters[r.ID] = w
		delete(before, r.ID)
	}
	inOrder, front := l.noteAnswers(now, before)
	q := queue{inOrder: inOrder, size: shortestLine, sign: "its requests waited too long for answers"}
	var waited time.Duration
	for id, w := range l.waiters {
		w.parked = w.parked || l.hasLeft(w, now, front)
		if l.waiters[id] = w; !w.parked {
			q.waiting, waited = q.waiting+1, waited+now.Sub(w.since)
		}
	}
	l.meanWait, l.readAt = waited/time.Duration(max(q.waiting, 1)), now
	wait := 2 * l.meanWait // for an answer: those in the line are half way there
	q.size = max(q.size, q.waiting*longestWait.Seconds()/max(wait, prompt).Seconds())
	q.pace, q.slow = l.pace, wait > slow && now.Sub(l.movedAt) < slow && q.waiting >= shortestLine/2
	return q
}

// hasLeft judges a request, given when those that were just answered had come. A long line gets
// more slack, since its server is the more likely to pause, and to lose the order.
func (l *line) hasLeft(w waiter, now, front time.Time) bool {
	wait := now.Sub(w.since)
	still := min(wait, now.Sub(l.movedAt))
	return still > standstill+(wait-still) || !front.IsZero() && wait > overtaking+2*now.Sub(front)
}

// noteAnswers returns how many left from the line's front half, less a few for each from its back half,
// and when those that left had come, on average.
func (l *line) noteAnswers(now time.Time, gone map[sockets.RequestID]waiter) (inOrder float64, front time.Time) {
	const outOfOrder = 3
	var count int
	var waited time.Duration
	for _, w := range gone {
		if wait := l.readAt.Sub(w.since); !w.parked && wait >= prompt {
			if count, waited = count+1, waited+wait; wait >= l.meanWait {
				inOrder++
			} else {
				inOrder -= outOfOrder
			}
		}
	}
	if length := now.Sub(l.readAt); !l.readAt.IsZero() {
		l.pace += (float64(count)/length.Seconds() - l.pace) * weightOf(length, standstill)
	}
	if count == 0 {
		return 0, time.Time{}
	}
	l.movedAt = now
	return inOrder, l.readAt.Add(-waited / time.Duration(count))
}
