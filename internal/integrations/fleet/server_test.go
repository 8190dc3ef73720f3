package fleet

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"math/big"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// useEverything runs every script.
func useEverything(t *testing.T, f *Fleet) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if _, err := f.exchange(ctx, request{host: "a", report: []byte("{}"), common: []claim{{bucket: "b", demand: 1}}}); err != nil {
		return err
	}
	if _, err := f.Apply(ctx, testbed.Policy(t, "deny: [203.0.113.0/24]"), Options{ConfirmWithin: time.Minute}); err != nil {
		return err
	}
	if _, err := f.Confirm(ctx, true); err != nil {
		return err
	}
	if _, err := f.banAll(ctx, sourcesOf("203.0.113.1"), "", time.Minute, Options{}); err != nil {
		return err
	}
	if _, _, err := f.Unban(ctx, sourcesOf("203.0.113.1"), ""); err != nil {
		return err
	}
	if _, err := f.takeTurn(ctx, "policy", 1); err != nil {
		return err
	}
	_, err := f.Status(ctx)
	return err
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got error %v, want one with %q", err, part)
	}
	if strings.Contains(err.Error(), "hunter") {
		t.Fatalf("the error shows a password: %v", err)
	}
}

func TestBadURLsNameTheCauseAndNoPassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                              "must start with redis://",
		"10.0.0.5:6379":                                 "must start with redis://",
		"user:hunter2@host":                             "must start with redis://",
		"http://:hunter2@host":                          "must start with redis://",
		"redis://:hunter2@host:port":                    "cannot be read",
		"redis://:hunter%2@host":                        "cannot be read",
		"redis://:hunter/2@host":                        "cannot be read",
		"redis://user:12/hunter@host":                   "cannot be read",
		"redis://user:12?hunter@host":                   "cannot be read",
		"redis://user:12#hunter@host":                   "cannot be read",
		"redis://:hunter2@":                             "names no host",
		"redis://:hunter2@host/first":                   "invalid database number",
		"redis://:hunter2@host?colour=red":              "unexpected option: colour",
		"redis://host?master_name=m&password=a&hunter2": "%26",
		"redis://:hunter2@host?cluster=yes":             "write cluster=true",
		"redis://:hunter2@host?ca_file=ca.pem":          "rediss://",
		"unix://:hunter2@redis.sock":                    "whole path",
	} {
		t.Run(url, func(t *testing.T) {
			_, err := Dial(url, DefaultName)
			wantError(t, err, want)
		})
	}
}

func TestNamesStayInsideTheirKeys(t *testing.T) {
	server := redisbed.Start(t)
	names := []string{"a", "A", "a}", "a}:x", "{a}", "a b", "a+b", "*", "größe"}
	for i, name := range names {
		f := dial(t, server.URL(), name)
		a, err := f.exchange(t.Context(), request{host: fmt.Sprint(i)})
		testbed.Check(t, err)
		if a.counted != 1 || strings.Count(f.prefix, "}") != 1 {
			t.Errorf("fleet %q has %d hosts and keys like %q", name, a.counted, f.prefix)
		}
	}
	for _, name := range []string{"", "a\nb", "\x1b[2J", "\xff", strings.Repeat("a", maxNameLength+1)} {
		_, err := Dial(server.URL(), name)
		wantError(t, err, "printable text")
	}
}

func TestUsersAndPasswords(t *testing.T) {
	t.Parallel()
	port := redisbed.FreePort(t)
	redisbed.Start(t, "port "+port, "user default on >hunter0 ~* +@all",
		"user limiter on >hunter/2@ "+permissions, "user reader on >hunter3 ~* +@read +@connection")
	at := "@127.0.0.1:" + port

	f := dial(t, "redis://limiter:hunter%2F2%40"+at+"/3", DefaultName)
	testbed.Check(t, useEverything(t, f))
	if got, want := f.String(), `fleet "default" at redis://127.0.0.1:`+port+"/3"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	wantError(t, useEverything(t, dial(t, "redis://"+at[1:], DefaultName)), "give the password")
	wantError(t, useEverything(t, dial(t, "redis://limiter:hunter1"+at, DefaultName)), "check the user and password")
	wantError(t, useEverything(t, dial(t, "redis://reader:hunter3"+at, DefaultName)), permissions)
}

func TestTheManualsUserCanDoWhatIsNeededAndNoMore(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../../docs/fleet.md")
	testbed.Check(t, err)
	if !strings.Contains(string(manual), ">PASSWORD "+permissions+"\n") || !strings.Contains(string(manual), "`"+clusterPermissions+"`") {
		t.Errorf("docs/fleet.md should grant %s, and in a Cluster %s", permissions, clusterPermissions)
	}
	scripts := commonLua + bansLua + policyLua + turnLua + hostsLua + exchangeLua
	used := map[string]bool{"~xdplimit:*": true, "+eval": true, "+evalsha": true, "+ping": true, "+select": true}
	for _, match := range regexp.MustCompile(`call\('(\w+)'`).FindAllStringSubmatch(scripts, -1) {
		used["+"+strings.ToLower(match[1])] = true
	}
	if got, want := slices.Sorted(strings.FieldsSeq(permissions)), slices.Sorted(maps.Keys(used)); !slices.Equal(got, want) {
		t.Errorf("the user is granted %v, and needs %v", got, want)
	}

	server := redisbed.Start(t, "user limiter on >hunter2 "+permissions)
	f := dial(t, "unix://limiter:hunter2@"+server.Socket, DefaultName)
	testbed.Check(t, useEverything(t, f))
	for _, command := range [][]any{{"FLUSHALL"}, {"FLUSHDB"}, {"KEYS", "*"}, {"SCAN", 0}, {"CLIENT", "KILL", "TYPE", "normal"}, {"HSET", "other", "a", "b"}} {
		wantError(t, f.server.client.Do(t.Context(), command...).Err(), "NOPERM")
	}
}

func TestAnEchoedPasswordIsHidden(t *testing.T) {
	server := redisbed.Start(t, `rename-command AUTH ""`, `rename-command HELLO ""`)
	wantError(t, useEverything(t, dial(t, "unix://:hunter2@"+server.Socket, DefaultName)), "***")
}

// certify writes a certificate for one name or address that is its own authority.
func certify(t *testing.T, name string) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testbed.Check(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	template.Subject.CommonName = "redis"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testbed.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	testbed.Check(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		testbed.Check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("CERTIFICATE", cert), write("PRIVATE KEY", keyDER)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	cert, key := certify(t, "127.0.0.1")
	port := redisbed.FreePort(t)
	redisbed.Start(t, "tls-port "+port, "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert)
	options := ":" + port + "?cert_file=" + cert + "&key_file=" + key

	testbed.Check(t, useEverything(t, dial(t, "rediss://127.0.0.1"+options+"&ca_file="+cert, DefaultName)))
	wantError(t, useEverything(t, dial(t, "rediss://127.0.0.1"+options, DefaultName)), "ca_file")
	wantError(t, useEverything(t, dial(t, "rediss://127.0.0.1"+options+"&ca_file=/dev/null", DefaultName)), "no PEM certificate")
	wantError(t, useEverything(t, dial(t, "rediss://127.0.0.1:"+port+"?cert_file=/dev/null", DefaultName)), "key_file")
	wantError(t, useEverything(t, dial(t, "rediss://localhost"+options+"&ca_file="+cert, DefaultName)), "localhost")
}

// startOneNodeCluster returns a Cluster that announces its address, and has all slots.
func startOneNodeCluster(t *testing.T, config ...string) *redisbed.Server {
	server := redisbed.Start(t, append(config, "cluster-enabled yes", "cluster-port "+redisbed.FreePort(t), "cluster-announce-ip 127.0.0.1")...)
	server.Do("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
	testbed.Eventually(t, "the cluster to form", func() bool { return strings.Contains(server.Do("CLUSTER", "INFO"), "state:ok") })
	return server
}

func TestAnAnnouncedAddressMayProveTheNameInTheURL(t *testing.T) {
	t.Parallel()
	cert, key := certify(t, "localhost")
	port := redisbed.FreePort(t)
	startOneNodeCluster(t, "tls-port "+port, "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert, "tls-auth-clients no", "tls-cluster yes")
	options := ":" + port + "?cluster=true&ca_file=" + cert

	testbed.Check(t, useEverything(t, dial(t, "rediss://localhost"+options, DefaultName)))
	wantError(t, useEverything(t, dial(t, "rediss://127.0.0.1"+options, DefaultName)), "certificate")

	// The announced address must still prove some name of the URL.
	other := dial(t, "rediss://127.0.0.1:"+redisbed.FreePort(t)+"?ca_file="+cert, DefaultName)
	_, err := other.server.dial(t.Context(), "tcp", "127.0.0.1:"+port)
	wantError(t, err, "certificate")
}

func TestNoClientSendsACommandTwice(t *testing.T) {
	t.Parallel()
	// The library takes this error for one that is worth another try.
	failing := newScript(`call('HINCRBY', KEYS[1], 'runs', 1) return redis.error_reply('TRYAGAIN later')`, "runs")
	port := redisbed.FreePort(t)
	server := startOneNodeCluster(t, "port "+port)
	for name, options := range map[string]string{"standalone": "", "cluster": "?cluster=true"} {
		f := dial(t, "redis://127.0.0.1:"+port+options, name)
		_, err := f.run(t.Context(), failing)
		wantError(t, err, "TRYAGAIN")
		if runs := server.Do("HGET", f.prefix+"runs", "runs"); runs != "1" {
			t.Errorf("the %s client ran the script %s times", name, runs)
		}
	}
}

func TestSentinelLeadsToTheMaster(t *testing.T) {
	t.Parallel()
	masterPort, sentinelPort := redisbed.FreePort(t), redisbed.FreePort(t)
	redisbed.Start(t, "port "+masterPort, "requirepass hunter2")
	redisbed.Start(t, "port "+sentinelPort, "sentinel monitor main 127.0.0.1 "+masterPort+" 1", "sentinel auth-pass main hunter2")
	url := "redis://127.0.0.1:" + sentinelPort

	f := dial(t, url+"?master_name=main&password=hunter2", DefaultName)
	testbed.Check(t, useEverything(t, f))
	for _, port := range []string{masterPort, sentinelPort} {
		if got := f.Addresses(t.Context()); !slices.Contains(got, netip.MustParseAddrPort("127.0.0.1:"+port)) {
			t.Errorf("the guard would protect only %v, and not port %s", got, port)
		}
	}
	wantError(t, useEverything(t, dial(t, url, DefaultName)), "master_name")
	wantError(t, useEverything(t, dial(t, url+"?master_name=other&password=hunter2", DefaultName)), "sentinel")
}

func TestAFrozenSentinelIsPassedOver(t *testing.T) {
	t.Parallel()
	masterPort, firstPort, secondPort := redisbed.FreePort(t), redisbed.FreePort(t), redisbed.FreePort(t)
	master, monitor := redisbed.Start(t, "port "+masterPort), "sentinel monitor main 127.0.0.1 "+masterPort+" 2"
	first, second := redisbed.Start(t, "port "+firstPort, monitor), redisbed.Start(t, "port "+secondPort, monitor)
	f := dial(t, "redis://127.0.0.1:"+firstPort+"?master_name=main&addr=127.0.0.1:"+secondPort, DefaultName)

	first.Freeze()
	testbed.Check(t, f.Ping(t.Context()))
	first.Thaw()
	second.Freeze()
	master.Do("CLIENT", "KILL", "TYPE", "normal")
	testbed.Eventually(t, "an exchange after the Sentinel in use froze", func() bool {
		_, _, err := new(budget).trade(t.Context(), f, "a", nil)
		return err == nil
	})
}

type node struct {
	*redisbed.Server
	port, bus string
}

// startCluster returns three masters, and a replica of the first.
func startCluster(t *testing.T) (nodes []node) {
	for i := range 4 {
		n := node{port: redisbed.FreePort(t), bus: redisbed.FreePort(t)}
		n.Server = redisbed.Start(t, "port "+n.port, "cluster-enabled yes", "cluster-port "+n.bus,
			"user limiter on >hunter2 "+permissions+" "+clusterPermissions, "cluster-replica-validity-factor 0", "repl-diskless-sync-delay 0")
		n.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < 3 {
			n.Do("CLUSTER", "ADDSLOTSRANGE", i*16384/3, (i+1)*16384/3-1)
		}
		for _, other := range nodes {
			n.Do("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus)
		}
		nodes = append(nodes, n)
	}
	for _, n := range nodes {
		testbed.Eventually(t, "the cluster to form", func() bool { return strings.Contains(n.Do("CLUSTER", "INFO"), "state:ok") })
	}
	nodes[3].Do("CLUSTER", "REPLICATE", nodes[0].Do("CLUSTER", "MYID"))
	testbed.Eventually(t, "the replica to connect", func() bool { return strings.Contains(nodes[3].Do("INFO"), "link_status:up") })
	return nodes
}

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	url := "redis://limiter:hunter2@127.0.0.1:" + nodes[1].port
	for _, name := range []string{"a", "b", "c", "}odd{"} {
		testbed.Check(t, useEverything(t, dial(t, url+"?cluster=true", name)))
	}
	for i, n := range nodes[:3] {
		if n.Do("DBSIZE") == "0" {
			t.Errorf("no fleet is on master %d", i)
		}
	}
	const onFirstMaster = "b"
	wantError(t, useEverything(t, dial(t, url, onFirstMaster)), "cluster=true")

	f := dial(t, url+"?cluster=true", onFirstMaster)
	exchanges := func() bool {
		_, _, err := new(budget).trade(t.Context(), f, "a", nil)
		return err == nil
	}
	testbed.Eventually(t, "an exchange", exchanges)
	for _, n := range nodes { // not sooner, or a busy machine would fail over by itself
		n.Do("CONFIG", "SET", "cluster-node-timeout", 1500)
	}
	nodes[0].Freeze()
	testbed.Eventually(t, "an exchange with the frozen master's successor", exchanges)
}
