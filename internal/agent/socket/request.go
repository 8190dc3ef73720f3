package socket

import (
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	longestBody = 1 << 20
	mostSources = 10_000
)

// request is a checked body.
type request struct {
	sources []netip.Prefix
	length  time.Duration // zero if none was given
	tag     string
	remove  bool
}

const example = `write it like {"sources": ["192.0.2.7"], "for": "1h", "tag": "shop"}`

func readRequest(from io.Reader) (r request, err error) {
	var body struct {
		Sources []string
		For     json.RawMessage // a string, or a number of seconds
		Tag     string
		Remove  bool
	}
	decoder := json.NewDecoder(from)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return r, policy.Invalidf("the body cannot be read (%w): %s", err, example)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) || len(body.Sources) == 0 {
		return r, policy.Invalidf("the body must be one object with sources: %s", example)
	}
	if r.tag, r.remove = body.Tag, body.Remove; r.tag != "" {
		if err := control.CheckTag(r.tag); err != nil {
			return r, err
		}
	}
	if text := string(body.For); text != "" && text != "null" {
		_ = json.Unmarshal(body.For, &text) // a number stays as it was written
		if r.length, err = control.ParseBanLength(text); err != nil {
			return r, policy.Invalidf("for: %w", err)
		}
	}
	for i, text := range body.Sources {
		sources, err := control.ParseSources(text)
		if err != nil {
			return r, policy.Invalidf("source %d: %w", i+1, err)
		}
		if r.sources = append(r.sources, sources...); len(r.sources) > mostSources {
			return r, policy.Invalidf("that is over %d sources: send several requests", mostSources)
		}
	}
	return r, nil
}
