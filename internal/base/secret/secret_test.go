package secret

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

const address = "https://ann:pw@lists.example/v1/0123456789abcdef/drop?key=s3cr%2Ft+value"

func TestName(t *testing.T) {
	// Metrics have this as a label, so it must not change.
	const want = "https://lists.example/...8a5eda"
	if got := Name("https://ann:pw@lists.example/"); got != want || Name(got) != want || Name(address) == want {
		t.Errorf("got %s and %s", got, Name(address))
	}
}

func TestScrub(t *testing.T) {
	given := []string{"ban", address[:40], "--file=" + address, "XDPLIMIT_REDIS=unix:///run/redis.sock"}
	for message, want := range map[string]string{
		"cannot read " + address + ": no": "cannot read " + Name(address) + ": no",
		"cannot read /etc/https:/ann:pw@lists.example/v1/0123456789abcdef/drop?key=s3cr%2Ft+value": "cannot read /etc/" + Name(address),
		`"ftp://ann:pw@li"... is no "address"`:                                                     `"ftp://..."... is no "address"`,
		`"url=HTTP://a/\"key\"" is unknown`:                                                        `"url=HTTP://..." is unknown`,
		`"a": write https://example.com/drop.txt, or "b"`:                                          "",
		`unix:///run/redis.sock: no answer`:                                                        "",
		`"` + Name(address) + `" failed`:                                                           "",
	} {
		if want == "" {
			want = message
		}
		if got := Scrub(message, given); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestHide(t *testing.T) {
	for echo, want := range map[string]string{
		"GET /v1/0123456789abcdef/drop?key=s3cr%2Ft+value": "GET /v1/***/***?key=***",
		"no such key: 01234567":                            "no such key: ***",
		"bad key s3cr/t value":                             "bad key ***",
		"Basic YW5uOnB3, or ann:pw":                        "Basic ***, or ***:***",
		"192.0.2.300":                                      "192.0.2.300",
	} {
		err := Hide(fmt.Errorf("%q cannot drop: %w", echo, io.EOF), address)
		if err.Error() != fmt.Sprintf("%q cannot drop: EOF", want) || !errors.Is(err, io.EOF) {
			t.Errorf("%s: got %v", echo, err)
		}
	}
}
