// Package secret keeps the secrets of URLs out of what is printed, logged or shared.
// A URL's user, password, path and query may each be one. Its scheme and host are not.
package secret

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	named    = regexp.MustCompile(`^[a-z][a-z0-9+.-]*://[^/?#@]*/\.\.\.[0-9a-f]{6}$`)
	embedded = regexp.MustCompile(`(?is)([a-z][a-z0-9+]*://).*`)
	quoted   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?`)
)

// Name returns a URL's scheme and host, and a short digest that tells that host's URLs apart.
// A name is its own name.
func Name(address string) string {
	u, err := url.Parse(address)
	switch {
	case IsName(address):
		return address
	case err != nil || u.Host == "":
		return "a URL"
	}
	return fmt.Sprintf("%s://%s/...%.3x", u.Scheme, u.Host, sha256.Sum256([]byte(u.RequestURI())))
}

// IsName reports whether a URL is what Name left of one.
func IsName(address string) bool { return named.MatchString(address) }

// RedisName is Name for Redis, whose path and two of whose options say which database is meant.
func RedisName(u *url.URL) string {
	query := u.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool { return name != "master_name" && name != "db" })
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawQuery: query.Encode()}).String()
}

// Scrub is the last step of every message. It hides any URL that the message quotes, which may be
// cut short, and the URLs in the given arguments or variables, also where one was taken for a path.
func Scrub(message string, given []string) string {
	var addresses []string
	for _, argument := range given {
		if address := embedded.FindString(argument); mayHoldSecret(address) {
			addresses = append(addresses, address)
		}
	}
	slices.SortFunc(addresses, func(a, b string) int { return len(b) - len(a) }) // one may be the start of another
	for _, address := range addresses {
		message = strings.NewReplacer(address, Name(address), path.Clean(address), Name(address)).Replace(message)
	}
	return quoted.ReplaceAllStringFunc(message, func(quote string) string {
		if IsName(embedded.FindString(strings.TrimSuffix(quote, `"`))) {
			return quote
		}
		return embedded.ReplaceAllString(quote, `$1..."`)
	})
}

func mayHoldSecret(address string) bool {
	u, err := url.Parse(address)
	if err == nil && slices.Contains([]string{"redis", "rediss", "unix"}, u.Scheme) {
		return RedisName(u) != address || strings.Contains(address, "@")
	}
	return len(pieces(address)) > 0
}

// Hide returns err with the URL's secrets masked in whatever it quotes, since a server may echo the request.
func Hide(err error, address string) error {
	if err == nil {
		return nil
	}
	secrets := pieces(address)
	return hidden{err, quoted.ReplaceAllStringFunc(err.Error(), func(quote string) string { return Mask(quote, secrets) })}
}

type hidden struct {
	error
	text string
}

func (h hidden) Error() string { return h.text }
func (h hidden) Unwrap() error { return h.error }

// pieces returns each part of a URL that may be a secret, in the forms that a server sees.
func pieces(address string) (all []string) {
	const shortestKey = 4 // "v1" and "txt" are none
	u, err := url.Parse(address)
	if err != nil {
		return []string{address}
	}
	if u.User != nil {
		password, _ := u.User.Password()
		all = append(all, u.User.Username(), password, base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	isSeparator := func(r rune) bool { return strings.ContainsRune("/?&;=", r) }
	for _, raw := range strings.FieldsFunc(u.RequestURI()+"/"+u.Fragment, isSeparator) {
		if plain, _ := url.QueryUnescape(raw); len(raw) >= shortestKey {
			all = append(all, raw, plain, url.QueryEscape(plain))
		}
	}
	return all
}

// Mask replaces secrets with stars. It also finds one that was cut short or partly
// escaped, since it looks for every run of a few of its bytes.
func Mask(text string, secrets []string) string {
	const longestRun = 6
	covered := make([]bool, len(text))
	for _, s := range secrets {
		run := min(len(s), longestRun)
		for i := 0; run > 0 && i+run <= len(text); i++ {
			if strings.Contains(s, text[i:i+run]) {
				copy(covered[i:], slices.Repeat([]bool{true}, run))
			}
		}
	}
	var out strings.Builder
	for i := range len(text) {
		if !covered[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !covered[i-1] {
			out.WriteString("***")
		}
	}
	return out.String()
}
