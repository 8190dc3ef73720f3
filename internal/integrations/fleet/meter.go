package fleet

// smoothOver is how many packets an estimate rests on. Fewer would make shares
// follow chance, and more would make them follow the load late.
const smoothOver = 16

// A meter estimates a rate, as a multiple of a limit's. A round with many packets
// sets the estimate alone. With few, it is averaged over several rounds.
type meter struct {
	rate  float64
	grain float64 // the mean amount of a packet seen

	amount float64 // in this round, in seconds of the limit's rate
	seen   uint64  // a sample counts once, whatever its weight
}

func (m *meter) add(amount float64, seen uint64) {
	m.amount += amount
	m.seen += seen
}

// endRound ends a round of so many seconds. A rate far below equalShare is
// smoothed as if it were equalShare, since the host gets that much anyway.
func (m *meter) endRound(seconds, equalShare float64) {
	if m.seen > 0 {
		m.grain = m.amount / float64(m.seen)
	}
	if m.grain == 0 || seconds <= 0 {
		return
	}
	// The weight rests on the packets expected. If it grew with those seen,
	// lucky rounds would count for more, and the estimate would be high.
	weight := min(1, max(m.rate, equalShare)*seconds/m.grain/smoothOver)
	if m.seen >= smoothOver {
		weight = 1
	}
	m.rate += weight * (m.amount/seconds - m.rate)
	m.amount, m.seen = 0, 0
}
