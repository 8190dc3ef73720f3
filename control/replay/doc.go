// Package replay runs a capture through the shipped program, on the capture's
// clock. It touches no interface and no running limiter.
package replay
