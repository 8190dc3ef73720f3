package web

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestTLSIsVerifiedAndKept(t *testing.T) {
	fine := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	plain := httptest.NewServer(fine)
	defer plain.Close()
	routes := http.NewServeMux()
	routes.Handle("/drop", fine)
	routes.Handle("/moved", http.RedirectHandler(plain.URL, http.StatusFound))
	server := httptest.NewUnstartedServer(routes)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	fetch := func(path string) string {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
		response, err := Do(request)
		if err == nil {
			response.Body.Close()
		}
		return fmt.Sprint(err)
	}
	if got := fetch("/drop"); !strings.Contains(got, "unknown authority") {
		t.Errorf("a certificate of nobody's gave %s", got)
	}
	shipped := client.Transport
	defer func() { client.Transport = shipped }()
	client.Transport = server.Client().Transport
	if good, moved := fetch("/drop"), fetch("/moved"); good != "<nil>" || !strings.Contains(moved, "to plain http") {
		t.Errorf("a trusted server gave %s, and its redirect %s", good, moved)
	}
}

func TestRetryAfter(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"3600": time.Hour, "1.5": 1500 * time.Millisecond, "Mon, 01 Jan 2001 00:10:00 GMT": 10 * time.Minute,
		"99999999999999999999": LongestWait, "": 0, "-5": 0, "NaN": 0, "soon": 0, "Sun, 31 Dec 2000 00:00:00 GMT": 0,
	} {
		header := http.Header{"Retry-After": {text}, "Date": {"Mon, 01 Jan 2001 00:00:00 GMT"}}
		if got := Refused(&http.Response{Header: header}).Wait; got != want {
			t.Errorf("%q: got %s", text, got)
		}
	}
}
