package fleet

import (
	"context"
	_ "embed" // for the script
	"encoding/binary"
	"strconv"
	"time"
)

const (
	// round is the time between a host's exchanges.
	round = 250 * time.Millisecond

	// lease is how long a share lasts unless renewed. Redis remembers a claim
	// for between one and two leases, so it never lends what is still in use.
	lease = 3 * time.Second

	// reserveFor is how long a silent host's equal share is kept from the
	// others. Nobody can tell whether it is cut off from Redis or switched off.
	reserveFor = time.Minute

	// forgetAfter is how long a silent host is listed.
	forgetAfter = time.Hour
)

//go:embed lua/exchange.lua
var exchangeLua string

var exchangeScript = newScript(exchangeLua, "ledger0", "ledger1", "heard", "reports", "policy", "trial", "bans")

// A claim is a host's demand for one bucket, as a multiple of the limit's rate.
type claim struct {
	bucket   string
	demand   float64
	isWindow bool
	spent    float64 // of that window, by this host
}

func (c claim) args() []any {
	text := func(x float64) string { return strconv.FormatFloat(x, 'g', 6, 64) }
	if c.isWindow {
		return []any{c.bucket, text(c.demand), text(c.spent)}
	}
	return []any{c.bucket, text(c.demand), ""}
}

// A grant answers a claim.
type grant struct {
	Share float64 // of the limit, for this host
	Among float64 // hosts that divide the bucket
	Used  float64 // of the limit, by all of them
}

// request is what a host says in an exchange.
type request struct {
	host    string
	report  []byte  // a Report, if there is news
	hosts   int     // the fleet is at least this large
	common  []claim // for rule and capacity limits, which all hosts divide
	sources []claim
}

// heads say, in a few bytes, which policy and bans Redis holds.
type heads struct {
	policy, unconfirmed, bans string
}

// answer is what a host hears in an exchange.
type answer struct {
	now     stamp
	live    int // hosts that are exchanging
	counted int // those, and the silent ones that still have a share
	heads   heads
	grants  []grant // in the order of the claims, common ones first
}

func (f *Fleet) exchange(ctx context.Context, r request) (*answer, error) {
	args := []any{
		r.host, r.report, r.hosts,
		lease.Milliseconds(), reserveFor.Milliseconds(), forgetAfter.Milliseconds(), len(r.common),
	}
	for _, claims := range [][]claim{r.common, r.sources} {
		for _, c := range claims {
			args = append(args, c.args()...)
		}
	}
	fields, err := f.run(ctx, exchangeScript, args...)
	if err != nil {
		return nil, err
	}
	return parseAnswer(fields, len(r.common)+len(r.sources))
}

func parseAnswer(fields []string, claims int) (*answer, error) {
	if len(fields) != 7 {
		return nil, errDamaged
	}
	a := &answer{
		now:     stampOf(fields[0]),
		live:    int(integer(fields[1])),
		counted: int(integer(fields[2])),
		heads:   heads{policy: fields[3], unconfirmed: fields[4], bans: fields[5]},
		grants:  make([]grant, claims),
	}
	if _, err := binary.Decode([]byte(fields[6]), binary.LittleEndian, a.grants); err != nil || a.counted < 1 {
		return nil, errDamaged
	}
	for _, g := range a.grants {
		if valid := g.Share > 0 && g.Share <= 1 && g.Among >= 1; !valid {
			return nil, errDamaged
		}
	}
	return a, nil
}
