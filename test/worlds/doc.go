// Package worlds judges who gets through a flood. It plays simulated clients and floods through the
// shipped program to a server, plays them again with no limiter, and holds the scores to the
// promises in verdict.go. It knows nothing of how the program ranks packets.
//
// The server works at the policy's capacity and has a short queue, so a burst that the limiter
// lets through can overflow it. Clients retry and give up as real ones do. Generate makes a world
// from a seed, and Named returns those that have bars of their own. As root:
//
//	go test ./test/worlds -run Worlds                         # the named worlds and a few seeds
//	go test ./test/worlds -run Worlds -v -worlds 1-60,named   # seeds, ranges, names, or "named" for all but one-8
//	go test ./test/worlds -run Worlds -v -worlds 7 -seconds   # also second by second, from the flood's start at 0
//	go test ./test/worlds -run '^$' -bench Worlds             # seeds 1 to 200, and one-8
//
// Each world gets one line, in which a class looks like this:
//
//	calls 91.5/26 u40/0 ≥95(pace) MISS
//
// Calls kept 91.5% of their packets, against 26% with no limiter. For queries and TCP visitors
// the score is those that succeeded within their retries. 40% of the sessions stayed usable,
// against none: they lost at most 2%, or connected within 1.5 s. The bar is 95%, because the flood
// differs from calls in pace. A bar with no reason is half of an even share, or a named world's own.
// The bars of steady clients show only when they are missed, and "onset" is the flood's first second.
// WORSE marks a class that did worse than with no limiter, which alone fails no test.
package worlds
