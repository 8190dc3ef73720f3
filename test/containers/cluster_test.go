//go:build containers

package containers

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// cluster is etcd and an API server on a node's own loopback.
type cluster struct {
	t    *testing.T
	node *testbed.Host
	dir  string
}

func startCluster(t *testing.T, node *testbed.Host) *cluster {
	c := &cluster{t, node, t.TempDir()}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testbed.Check(t, err)
	c.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	c.write("tokens.csv", "secret,admin,1,system:masters")
	c.write("kubeconfig", `{apiVersion: v1, kind: Config, current-context: it,
  clusters: [{name: it, cluster: {server: "https://127.0.0.1:6443", certificate-authority: apiserver.crt}}],
  users: [{name: it, user: {token: secret}}], contexts: [{name: it, context: {cluster: it, user: it, namespace: kube-system}}]}`)
	start(t, c.command("etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379"))
	start(t, c.command(`kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir . --bind-address 127.0.0.1 --advertise-address 192.0.2.1
		--authorization-mode RBAC --token-auth-file tokens.csv --service-cluster-ip-range 10.96.0.0/24
		--service-account-issuer it --service-account-key-file key.pem --service-account-signing-key-file key.pem`))
	for began := time.Now(); c.command("kubectl get --raw /readyz").Run() != nil; time.Sleep(time.Second) {
		if time.Since(began) > 3*time.Minute {
			t.Fatal("the API server does not answer")
		}
	}
	return c
}

func (c *cluster) write(name, text string) {
	path := filepath.Join(c.dir, name)
	testbed.Check(c.t, os.MkdirAll(filepath.Dir(path), 0o700))
	testbed.Check(c.t, os.WriteFile(path, []byte(text), 0o600))
}

func (c *cluster) read(name string) string {
	text, err := os.ReadFile(filepath.Join(c.dir, name))
	testbed.Check(c.t, err)
	return string(text)
}

// command has none of the developer's environment, which may name a real cluster.
func (c *cluster) command(line string) *lab.Cmd {
	words := strings.Fields(line)
	cmd := c.node.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = c.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "KUBECONFIG=" + c.dir + "/kubeconfig"}
	return cmd
}

func (c *cluster) run(line string) string {
	c.t.Helper()
	result := testbed.Finish(c.t, c.command(line))
	if result.Status != 0 {
		c.t.Fatalf("%s: %s%s", line, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

func (c *cluster) get(object string, into any) {
	c.t.Helper()
	testbed.Check(c.t, json.Unmarshal([]byte(c.run("kubectl get -o json "+object)), into))
}

// start returns what the process has said so far. It is killed when the test ends.
func start(t *testing.T, cmd *lab.Cmd) (said func() string) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testbed.Check(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	testbed.Check(t, cmd.Start())
	said = func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // it may have ended
		if text := said(); t.Failed() {
			t.Logf("%s said:\n%s", cmd.Args[0], text[max(len(text)-2000, 0):])
		}
	})
	return said
}
