package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

// HoldsURL reports whether text contains a Redis URL, or a mistyped one with a password.
func HoldsURL(text string) bool { return urlPattern.MatchString(text) }

var urlPattern = regexp.MustCompile(`(?i)\b(rediss?|unix|valkeys?)://|\brediss?:\S*@`)

// parseURL quotes nothing of a bad URL, since any part of it may be a password.
func parseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err == nil {
		_, err = url.ParseQuery(u.RawQuery)
	}
	switch {
	case err == nil && !slices.Contains([]string{"redis", "rediss", "unix"}, u.Scheme), !strings.Contains(raw, "://"):
		return nil, errors.New("must start with redis://, rediss:// or unix://, as in redis://10.0.0.5:6379")
	case err != nil, u.Fragment != "", u.Host != "" && strings.Contains(u.EscapedPath()+u.RawQuery, "@"):
		return nil, errors.New("cannot be read: write redis://USER:PASSWORD@HOST:PORT, with / ? # @ % ; in a password as %2F %3F %23 %40 %25 %3B")
	case u.Scheme == "unix" && u.Host != "":
		return nil, errors.New("must give a socket's whole path, as in unix:///run/redis/redis.sock")
	case u.Scheme != "unix" && u.Hostname() == "":
		return nil, errors.New("names no host: write it as in redis://10.0.0.5:6379")
	}
	return u, nil
}

// certificates are the options of a URL that the library lacks.
type certificates struct{ ca, cert, key, skipVerify string }

// takeTLS removes those options from query. It returns nil for a URL with no TLS.
func takeTLS(scheme string, query url.Values) (*certificates, error) {
	c := certificates{take(query, "ca_file"), take(query, "cert_file"), take(query, "key_file"), take(query, "skip_verify")}
	switch {
	case scheme == "rediss":
		return &c, nil
	case c != certificates{}:
		return nil, errors.New("has TLS options but no TLS: start it with rediss://")
	}
	return nil, nil
}

// load reads the files for each connection, so they may come late or be renewed.
func (c certificates) load() (*tls.Config, error) {
	ca, cert, key := c.ca, c.cert, c.key
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.skipVerify == "true"} // on request only
	if ca != "" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return nil, fmt.Errorf("the URL has a bad ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the URL has a bad ca_file: %q holds no PEM certificate", ca)
		}
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("the URL needs a matching cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func take(query url.Values, name string) string {
	defer query.Del(name)
	return query.Get(name)
}
