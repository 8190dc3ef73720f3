package bans

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// ends lists the bans with the hours that each has left.
func (s *server) ends() (text string) {
	var bans []control.Ban
	s.JSON(s.t, &bans, "bans")
	for _, b := range bans {
		left := "never"
		if !b.Until.IsZero() && b.Until.Year() < time.Now().Year()+50 {
			left = time.Until(b.Until).Round(5 * time.Minute).String()
		}
		text += fmt.Sprintf("%s %s %s; ", b.Source, b.Tag, left)
	}
	return text
}

func TestSavedBansComeBackAsTheyWere(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	for _, line := range []string{"203.0.113.1 --for -1", "203.0.113.1 --for 7d --tag ssh", "198.51.100.0/24 --for -1 --tag scan", "2001:db8:7::7/128 --for 1h"} {
		s.run(0, "ban "+line, "banned")
	}
	want, saved := s.ends(), s.Run(t, "bans", "--json")
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	fmt.Fprint(zipper, saved)
	zipper.Close()
	records := strings.ReplaceAll(strings.Trim(saved, "[]\n"), "},", "}")
	for _, text := range []string{saved, "\ufeff" + strings.ReplaceAll(saved, "\n", "\r\n"), packed.String(), records} {
		s.Run(t, "unban", "--file", s.write(text))
		s.wantBans()
		cmd := s.Xdplimit(t, "ban", "--file", "-")
		cmd.Stdin = strings.NewReader(text)
		if result, got := testbed.Finish(t, cmd), s.ends(); got != want {
			t.Errorf("%q gave %s, want %s: %+v", text, got, want, result)
		}
	}

	s.Run(t, "unban", "--all")
	redis := redisbed.Start(t).URL()
	s.Run(t, "fleet", "ban", "--redis", redis, "--file", s.write(saved))
	agent := s.Xdplimit(t, "agent", "--redis", redis)
	testbed.Check(t, agent.Start())
	defer func() { _, _ = agent.Process.Kill(), agent.Wait() }()
	testbed.Eventually(t, "the fleet's bans to be the saved ones", func() bool { return s.ends() == want })
}

func TestSavedBansThatCannotComeBack(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	const good = `{"source": "203.0.113.1/32", "tag": "a"}`
	const ended = `[{"source": "203.0.113.2/32", "until": "2001-01-01T00:00:00Z"}]`
	const byRule = `[{"source": "203.0.113.3/32", "rule": "dns", "until": "2100-01-01T00:00:00Z"}]`
	for _, c := range []struct {
		text, flags string
		status      int
		says, bans  string
	}{
		{"[]", "", 0, "0 sources", ""},
		{ended, "", 0, "ended since: 1 ban", ""},
		{byRule, "", 0, "made by a rule", ""},
		{byRule, "--for 1h --tag b", 0, "at least 1h", "203.0.113.3/32 b 1h0m0s; "},
		{`[{"source": "203.0.113.4/32", "score": "high"}]`, "", 0, "at least 10m", "203.0.113.4/32  10m0s; "},
		{"[" + good, "", 2, "ban", ""},
		{"[" + good + "][" + good + "]", "", 2, "one whole file", ""},
		{"[" + good + `, {"source": "203.0.113.2/32", "until": "soon"}]`, "", 2, `ban 2: until "soon"`, ""},
		{"[" + good + `, {"source": "203.0.113.2/3"}]`, "", 2, "not a prefix", ""},
	} {
		s.run(c.status, "ban --file "+s.write(c.text)+" "+c.flags, c.says)
		if got := s.ends(); got != c.bans {
			t.Errorf("%s gave %s", c.text, got)
		}
		s.Run(t, "unban", "--all")
	}
}
