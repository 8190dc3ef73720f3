// Package kubernetes asks the API server the one thing that the agent needs to know in a pod:
// whether it is being replaced or removed. Both look the same from inside, as a SIGTERM.
package kubernetes

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/backoff"
	"github.com/xdplimit/xdplimit/internal/base/web"
)

// account is where every pod finds its service account.
const account = "/var/run/secrets/kubernetes.io/serviceaccount/"

// IsRemoved reports whether a DaemonSet in the pod's own namespace is deleted, or is being
// deleted. It keeps trying for most of the 30 seconds that a pod has to stop.
func IsRemoved(name string) (removed bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	client, request, err := prepare(ctx, name)
	if err != nil {
		return false, err
	}
	for more := true; more; more = err != nil && backoff.Sleep(ctx, time.Second) {
		removed, err = ask(client, request)
	}
	return removed, err
}

func prepare(ctx context.Context, name string) (*http.Client, *http.Request, error) {
	authority, errAuthority := os.ReadFile(account + "ca.crt")
	namespace, errNamespace := os.ReadFile(account + "namespace")
	token, errToken := os.ReadFile(account + "token")
	server := url.URL{Scheme: "https", Host: net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))}
	address := server.JoinPath("apis/apps/v1/namespaces", strings.TrimSpace(string(namespace)), "daemonsets", name)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err := errors.Join(errAuthority, errNamespace, errToken, err); err != nil {
		return nil, nil, err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	return &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}, request, nil
}

func ask(client *http.Client, request *http.Request) (removed bool, _ error) {
	response, err := client.Do(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		var set struct {
			Metadata struct{ DeletionTimestamp string }
		}
		err := json.NewDecoder(io.LimitReader(response.Body, 4<<20)).Decode(&set)
		return set.Metadata.DeletionTimestamp != "", err
	case http.StatusNotFound: // a 401 or 403 says nothing of the DaemonSet
		return true, nil
	}
	return false, web.Refused(response)
}
