package main

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
)

// savedBan is a record of "bans --json", before its values are checked.
type savedBan struct{ Source, Rule, Tag, Until string }

var errNotSavedBans = errors.New("this is some other list")

// readSavedBans reads what "bans --json" printed, or some of its records one after
// another, as jq prints them. The first record decides whether that is what the input is.
func readSavedBans(from io.Reader) (bans []control.Ban, err error) {
	const longestRecord = 64 << 10
	limited := &io.LimitedReader{R: plainText(from), N: longestRecord}
	text := bufio.NewReader(limited)
	start, _ := text.Peek(64)
	inArray := strings.HasPrefix(strings.TrimSpace(string(start)), "[")
	decoder := json.NewDecoder(text)
	decoder.DisallowUnknownFields()
	if inArray {
		_, _ = decoder.Token() // the bracket that was just seen
	}
	for decoder.More() && len(bans) <= maps.MaxBans {
		var saved savedBan
		var ban control.Ban
		err := decoder.Decode(&saved)
		if len(bans) == 0 && (err != nil || !strings.Contains(saved.Source, "/")) {
			return nil, errNotSavedBans
		}
		if err == nil {
			ban, err = saved.parse()
		}
		if err != nil {
			return nil, fmt.Errorf("ban %d: %w", len(bans)+1, err)
		}
		bans, limited.N = append(bans, ban), longestRecord
	}
	switch {
	case len(bans) > maps.MaxBans:
		return nil, errTooManyBans
	case endsWell(decoder, inArray) && (inArray || len(bans) > 0):
		return bans, nil
	case len(bans) == 0:
		return nil, errNotSavedBans
	}
	return nil, fmt.Errorf("it is cut short after ban %d, or something else follows: give one whole file to each --file", len(bans))
}

func endsWell(decoder *json.Decoder, inArray bool) bool {
	if inArray {
		if _, err := decoder.Token(); err != nil {
			return false
		}
	}
	_, err := decoder.Token()
	return errors.Is(err, io.EOF)
}

// plainText undoes gzip and a byte order mark, as the reader of lists does.
func plainText(from io.Reader) io.Reader {
	buffered := bufio.NewReader(from)
	from = buffered
	if start, _ := buffered.Peek(2); string(start) == "\x1f\x8b" {
		if unpacked, err := gzip.NewReader(buffered); err == nil {
			from = unpacked
		}
	}
	return transform.NewReader(from, unicode.BOMOverride(transform.Nop))
}

func (s savedBan) parse() (ban control.Ban, err error) {
	ban = control.Ban{Rule: s.Rule, Tag: s.Tag}
	if ban.Source, err = netip.ParsePrefix(s.Source); err != nil || ban.Source != ban.Source.Masked() {
		return ban, fmt.Errorf("the source %.60q is not a prefix: write it like 192.0.2.1/32", s.Source)
	}
	if s.Until != "" {
		if ban.Until, err = time.Parse(time.RFC3339, s.Until); err != nil {
			return ban, fmt.Errorf("until %.60q is not a time: write it like 2030-01-02T15:04:05Z, or leave it out for no end", s.Until)
		}
	}
	if s.Tag != "" {
		err = control.CheckTag(s.Tag)
	}
	return ban, err
}
