package policy

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// A host name is stored as the URL dns:NAME (RFC 4501), so it is refreshed, copied and shared as any URL is.
const hostScheme = "dns:"

// hostEvery is the time between look-ups of a name that gives none.
const hostEvery = time.Minute

var hostPattern = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9-]{0,62}$`)

// Host returns the name whose addresses the feed holds, or "".
func (f Feed) Host() string {
	if host, ok := strings.CutPrefix(f.URL, hostScheme); ok && hostPattern.MatchString(host) {
		return host
	}
	return ""
}

func parseHost(text string) (url string, _ error) {
	url = hostScheme + strings.TrimSuffix(strings.ToLower(text), ".")
	if (Feed{URL: url}).Host() == "" {
		return "", fmt.Errorf("%s is not a host name: write it like office.example.com, in ASCII and with no port", quote(text))
	}
	return url, nil
}
