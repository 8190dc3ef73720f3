package testbed

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"
)

// Request asks a server in the host's namespace. The status is 0 if none answers.
func (h *Host) Request(t testing.TB, method, url string) (status int, body string) {
	t.Helper()
	dial := func(_ context.Context, network, address string) (conn net.Conn, err error) {
		err = h.Do(func() error { conn, err = net.Dial(network, address); return err })
		return conn, err
	}
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: 20 * time.Second}
	question, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	Check(t, err)
	answer, err := client.Do(question)
	if err != nil {
		return 0, err.Error()
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	Check(t, err)
	return answer.StatusCode, string(text)
}
