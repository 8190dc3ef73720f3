// Package fleet lets hosts share limits, a policy and bans through Redis.
//
// No packet waits for Redis. Four times a second each host tells it what was
// offered to the shared limits, and is told its share of each. The same answer
// says whether the fleet's policy or bans have changed. The hosts, not Redis,
// are the lasting store: they put back what it loses.
package fleet

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
)

// DefaultName is the fleet of hosts that name none.
const DefaultName = "default"

const (
	// format is the version of all that is stored. It is part of every key, so
	// releases that disagree never read each other's data.
	format = 1

	maxNameLength = 128
)

// Fleet is a connection to one fleet's data in Redis.
type Fleet struct {
	name   string
	prefix string
	server *server
}

// Dial prepares a connection to the named fleet. It fails only on a bad URL or
// name: Redis is first contacted when it is needed.
func Dial(redisURL, name string) (*Fleet, error) {
	if HoldsURL(name) {
		return nil, errors.New("the fleet's name looks like a Redis URL: give that with --redis or XDPLIMIT_REDIS")
	}
	if name == "" || len(name) > maxNameLength || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, fmt.Errorf("fleet name %.40q must be 1 to %d bytes of printable text", name, maxNameLength)
	}
	server, err := newServer(redisURL)
	if err != nil {
		return nil, fmt.Errorf("the Redis URL %w", err)
	}
	// The braces keep a fleet on one Cluster node, as scripts need. Escaping
	// keeps a name from closing them.
	prefix := fmt.Sprintf("xdplimit:%d:{%s}:", format, url.QueryEscape(name))
	return &Fleet{name: name, prefix: prefix, server: server}, nil
}

// Close ends the connection.
func (f *Fleet) Close() error { return f.server.client.Close() }

// Name returns the fleet's name.
func (f *Fleet) Name() string { return f.name }

// Ping checks that Redis answers.
func (f *Fleet) Ping(ctx context.Context) error {
	return f.server.explain(f.server.client.Ping(ctx).Err())
}

// String names the fleet and its Redis, without credentials.
func (f *Fleet) String() string { return fmt.Sprintf("fleet %q at %s", f.name, f.server.label) }

// Addresses returns where Redis is: the addresses in the URL, and those that
// Sentinel or Cluster have led to since.
func (f *Fleet) Addresses(ctx context.Context) []netip.AddrPort { return f.server.addresses(ctx) }

//go:embed lua/common.lua
var commonLua string

// A script is Lua that runs atomically in Redis, on the fleet's keys of the given names.
type script struct {
	lua  *redis.Script
	keys []string
}

func newScript(lua string, keys ...string) script {
	return script{lua: redis.NewScript(commonLua + lua), keys: keys}
}

// run returns the script's answer, which is always a list of strings.
func (f *Fleet) run(ctx context.Context, s script, args ...any) ([]string, error) {
	keys := make([]string, len(s.keys))
	for i, name := range s.keys {
		keys[i] = f.prefix + name
	}
	answer, err := s.lua.Run(ctx, f.server.client, keys, args...).StringSlice()
	return answer, f.server.explain(err)
}

var errDamaged = errors.New("what Redis holds is damaged")
