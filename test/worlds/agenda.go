package worlds

import "time"

// agenda is a simulated clock, and a heap of what is to happen.
type agenda struct {
	now    time.Duration
	events []event
}

type event struct {
	due time.Duration
	do  func()
}

func (a *agenda) after(wait time.Duration, do func()) {
	e := event{a.now + wait, do}
	a.events = append(a.events, e)
	i := len(a.events) - 1
	for ; i > 0 && a.events[(i-1)/2].due > e.due; i = (i - 1) / 2 {
		a.events[i] = a.events[(i-1)/2]
	}
	a.events[i] = e
}

// repeat calls step after a wait, and again after each time that it returns, until that is stop.
func (a *agenda) repeat(wait time.Duration, step func() time.Duration) {
	var do func()
	do = func() {
		if wait := step(); wait != stop {
			a.after(wait, do)
		}
	}
	a.after(wait, do)
}

const stop time.Duration = -1

func (a *agenda) runUntil(end time.Duration) {
	for len(a.events) > 0 && a.events[0].due < end {
		e := a.pop()
		a.now = e.due
		e.do()
	}
	a.now = end
}

func (a *agenda) pop() event {
	n := len(a.events) - 1
	first, last := a.events[0], a.events[n]
	i := 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && a.events[child+1].due < a.events[child].due {
			child++
		}
		if a.events[child].due >= last.due {
			break
		}
		a.events[i] = a.events[child]
	}
	a.events[i] = last
	a.events = a.events[:n]
	return first
}
