package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/xdplimit/xdplimit/internal/base/secret"
)

const (
	dialTimeout  = 2 * time.Second
	readTimeout  = 10 * time.Second // an exchange allows less
	writeTimeout = time.Minute      // for the longest lists

	// The library reads from a frozen Sentinel several times before it tries the
	// next one. All of those reads must time out within one search for the master.
	sentinelTimeout = 3 * time.Second

	// A frozen Cluster node sends no redirection, so the client must ask the other
	// nodes regularly which one has taken its place.
	clusterRefresh = 5 * time.Second

	// One connection for the exchange, and one for policies and bans.
	poolSize = 2

	// permissions are the commands that the scripts and the client use, and no others.
	permissions = "~xdplimit:* +eval +evalsha +ping +select +time +del +unlink +exists +rename +persist +pexpire +pttl " +
		"+hget +hmget +hset +hdel +hlen +zadd +zrem +zcard +zcount +zrangebyscore +zremrangebyscore"

	// clusterPermissions are needed besides, to find the node that has the keys.
	clusterPermissions = "+cluster|slots +command +asking"
)

// The library would log every failed dial. A member logs once, when contact is lost.
var silenceLibrary = sync.OnceFunc(logging.Disable)

// server is a Redis of any kind: standalone, behind Sentinel, or a Cluster.
type server struct {
	client  redis.UniversalClient
	label   string
	secrets []string
	named   []string // host:port, as in the URL
	tls     *certificates

	mu      sync.Mutex
	reached map[netip.AddrPort]bool
}

// newServer's errors continue the words "the Redis URL".
func newServer(raw string) (*server, error) {
	u, err := parseURL(strings.TrimSpace(raw))
	if err != nil {
		return nil, err
	}
	query := u.Query()
	password, _ := u.User.Password()
	s := &server{
		label:   secret.RedisName(u),
		secrets: append(query["password"], password),
		reached: map[netip.AddrPort]bool{},
	}
	if s.tls, err = takeTLS(u.Scheme, query); err != nil {
		return nil, err
	}
	silenceLibrary()
	if err := s.open(u, query); err != nil {
		if query.Has("password") { // the library would quote the tail of one that holds an "&"
			return nil, errors.New("has an unknown or invalid option: check them, and write & in a password as %26")
		}
		return nil, fmt.Errorf("is invalid: %s", s.redact(err))
	}
	return s, nil
}

// open makes the client that the URL asks for. None of them sends a command again
// after a failure: the next exchange has fresher figures, and a change whose answer
// was lost may have been made.
func (s *server) open(u *url.URL, query url.Values) error {
	cluster := take(query, "cluster")
	u.RawQuery = query.Encode()
	switch {
	case cluster == "true":
		return s.openCluster(u.String())
	case cluster != "" && cluster != "false":
		return fmt.Errorf("cluster=%s: write cluster=true", cluster)
	case query.Has("master_name"):
		return s.openSentinel(u.String())
	default:
		return s.openStandalone(u.String())
	}
}

func (s *server) openStandalone(address string) error {
	o, err := redis.ParseURL(address)
	if err != nil {
		return err
	}
	o.Dialer, o.DialerRetries, o.MaxRetries, o.PoolSize = s.dial, 1, -1, poolSize
	o.ContextTimeoutEnabled, o.ReadTimeout, o.WriteTimeout = true, readTimeout, writeTimeout
	if o.Network == "tcp" {
		s.named = []string{o.Addr}
	}
	s.client = redis.NewClient(o)
	return nil
}

func (s *server) openSentinel(address string) error {
	o, err := redis.ParseFailoverURL(address)
	if err != nil {
		return err
	}
	o.Dialer, o.DialerRetries, o.MaxRetries, o.PoolSize = s.dial, 1, -1, poolSize
	o.ContextTimeoutEnabled, o.ReadTimeout, o.WriteTimeout = true, readTimeout, writeTimeout
	o.ReadTimeout, o.DialTimeout = sentinelTimeout, 5*sentinelTimeout
	s.named, s.client = slices.Clone(o.SentinelAddrs), redis.NewFailoverClient(o)
	return nil
}

func (s *server) openCluster(address string) error {
	o, err := redis.ParseClusterURL(address)
	if err != nil {
		return err
	}
	o.Dialer, o.DialerRetries, o.MaxRetries, o.PoolSize = s.dial, 1, -1, poolSize
	o.ContextTimeoutEnabled, o.ReadTimeout, o.WriteTimeout = true, readTimeout, writeTimeout
	o.ClusterStateReloadInterval = clusterRefresh
	s.named, s.client = slices.Clone(o.Addrs), redis.NewClusterClient(o)
	s.client.AddHook(noRetries{})
	return nil
}

// noRetries stops a Cluster's client from retrying, which it does up to MaxRedirects
// times whatever MaxRetries says. It still follows redirections.
type noRetries struct{}

type sentOnce struct{ redis.Cmder }

func (sentOnce) NoRetry() bool { return true }

func (noRetries) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return next(ctx, sentOnce{cmd}) }
}

func (noRetries) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noRetries) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// remedies maps part of an error's text to what mends it.
var remedies = []struct{ symptom, remedy string }{
	{"NOAUTH", "give the password, as in redis://:PASSWORD@HOST"},
	{"unauthenticated", "give the password, as in redis://:PASSWORD@HOST"},
	{"WRONGPASS", "check the user and password in the URL"},
	{"NOPERM", "grant the user " + permissions + ", and in a Cluster " + clusterPermissions},
	{"MOVED", "this is a Redis Cluster: add ?cluster=true to the URL"},
	{"READONLY", "this is a replica: name the master, or its Sentinels with ?master_name=NAME"},
	{"unknown command 'evalsha'", "if this is a Sentinel, add ?master_name=NAME to the URL"},
	{"connect: permission denied", "set unixsocketperm 770 in redis.conf, and join the socket's group: " +
		`for the service, add SupplementaryGroups=redis under [Service] with "systemctl edit xdplimit"`},
	{"unknown authority", "add ?ca_file=FILE to the URL"},
}

// explain makes an error of the library fit to print. It keeps only the text,
// because a server can echo a password.
func (s *server) explain(err error) error {
	if err == nil {
		return nil
	}
	text := s.redact(err)
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		text = "no answer in time"
	}
	for _, r := range remedies {
		if strings.Contains(err.Error(), r.symptom) {
			return fmt.Errorf("%s: %.80s: %s", s.label, text, r.remedy)
		}
	}
	return fmt.Errorf("%s: %s", s.label, text)
}

func (s *server) redact(err error) string {
	return secret.Mask(strings.TrimPrefix(err.Error(), "redis: "), s.secrets)
}
