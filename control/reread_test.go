package control_test

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestReaderSurvivesACommitOrADetachInItsMidst(t *testing.T) {
	server, _ := testbed.Pair(t)
	l := attach(t, server, "deny: [198.51.100.1]")
	printAround := func(interruption func() error) ([]byte, error) {
		return control.Reread(l, func(l *control.Limiter) ([]byte, error) {
			p, err := l.Policy()
			testbed.Check(t, err)
			server.In(t, interruption)
			return p.Format()
		})
	}

	text, err := printAround(func() error {
		_, err := l.Apply(testbed.Policy(t, "deny: [198.51.100.2]"), control.Options{})
		return err
	})
	if err != nil || !strings.Contains(string(text), "198.51.100.2") {
		t.Errorf("around a commit it printed %q, %v", text, err)
	}
	_, err = printAround(func() error {
		_, err := control.Detach(server.BPFFS, nil)
		return err
	})
	if !errors.Is(err, control.ErrNotAttached) {
		t.Errorf("around a detach it gave %v", err)
	}
}

func TestListingBansSurvivesTheRemovalOfARule(t *testing.T) {
	server, _ := testbed.Pair(t)
	l := attach(t, server, "rules: [{name: default, limits: [5/s], ban: {after: 5, within: 1s, for: 1m}}]")
	server.In(t, func() error {
		testbed.Check(t, l.Ban([]netip.Prefix{netip.MustParsePrefix("198.51.100.1/32")}, time.Hour, control.Options{}))
		return l.EachBan(func(control.Ban) { // those made by hand come first
			_, err := l.Apply(testbed.Policy(t, ""), control.Options{})
			testbed.Check(t, err)
		})
	})
}

func TestListingBansShowsNothingOfATableThatTookTheirPlace(t *testing.T) {
	server, _ := testbed.Pair(t)
	l := attach(t, server, "rules: [{name: default, limits: [{rate: 5/s, sources: 2k}], ban: {after: 5, within: 1s, for: 1m}}]")
	var entries []string
	for i := range 3000 { // in their table, these addresses look like bans
		entries = append(entries, fmt.Sprintf("200.%d.0.%d", i/100, i%100*2))
	}
	server.In(t, func() error {
		testbed.Check(t, l.Ban([]netip.Prefix{netip.MustParsePrefix("198.51.100.1/32")}, time.Hour, control.Options{}))
		return l.EachBan(func(b control.Ban) {
			if b.Rule != "" {
				t.Errorf("it lists %+v, which was never banned", b)
				return
			}
			// The first commit frees the lines, and the second reuses them. The limit keeps their chunk alive.
			for _, text := range []string{"", "deny: [" + strings.Join(entries, ", ") + "]"} {
				_, err := l.Apply(testbed.Policy(t, text+"\nrules: [{name: default, limits: [{rate: 5/s, sources: 2k}]}]"), control.Options{})
				testbed.Check(t, err)
			}
		})
	})
}
