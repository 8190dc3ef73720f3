package suggest

import "github.com/xdplimit/xdplimit/policy"

// Headroom is how many times the busiest source's busiest second a limit allows.
const Headroom = 4

// ProxyHeadroom is the same for a proxy or a large resolver that comes from a new address, and so meets the clients' limit.
const ProxyHeadroom = 2

// The least rates that are suggested, in packets a second, since a survey may
// have missed the busy hours. TCP's leaves an upload over 100 Mbit/s.
const (
	LeastAttempts  = 50
	LeastDatagrams = 200
	LeastSegments  = 10_000
	LeastOther     = 1000
)

// Limit returns the rate to suggest, rounded up to 1, 2 or 5 and zeros, and whether the peak decided it.
func (p Peak) Limit(least int) (rate int, byPeak bool) {
	for decade := 10; ; decade *= 10 {
		for _, digit := range []int{1, 2, 5} {
			if rate = digit * decade; rate >= min(max(Headroom*p.Rate, least), policy.MaxPacketRate) {
				return rate, Headroom*p.Rate > least
			}
		}
	}
}
