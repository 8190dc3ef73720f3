package notify

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type receiverFunc func(context.Context, Event) error

func (receiverFunc) String() string { return "test" }

func (f receiverFunc) Deliver(ctx context.Context, message []byte) error {
	var event Event
	if err := json.Unmarshal(message, &event); err != nil {
		return err
	}
	return f(ctx, event)
}

func TestManyEventsMakeFewMessagesAndTheLastArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []Event
		n := Start([]Receiver{receiverFunc(func(_ context.Context, e Event) error { got = append(got, e); return nil })}, slog.New(slog.DiscardHandler))
		for i := range 3600 {
			n.Send(Event{Text: strconv.Itoa(i)})
			time.Sleep(time.Second)
		}
		time.Sleep(pace)
		n.Close()
		accounted := 0
		for _, e := range got {
			accounted += 1 + e.Skipped
		}
		if len(got) > burst+13 || got[len(got)-1].Text != "3599" || accounted != 3600 {
			t.Errorf("%d messages account for %d events, and the last is %+v", len(got), accounted, got[len(got)-1])
		}
	})
}

func TestAHungReceiverDelaysNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, attempts := time.Now(), 0
		var arrived time.Duration
		hung := receiverFunc(func(ctx context.Context, _ Event) error { <-ctx.Done(); return Again{ctx.Err()} })
		flaky := receiverFunc(func(context.Context, Event) error {
			if attempts++; attempts == 1 {
				return Again{errors.New("busy")}
			} else if attempts == 2 {
				arrived = time.Since(start)
			}
			return nil
		})
		n := Start([]Receiver{hung, flaky}, slog.New(slog.DiscardHandler))
		for range 100 {
			n.Send(Event{})
		}
		sending := time.Since(start)
		time.Sleep(5 * time.Second)
		n.Close()
		if sending != 0 || arrived != retries[0] || time.Since(start) > 5*time.Second+farewell {
			t.Errorf("sending took %s, the retry came after %s, and all ended after %s", sending, arrived, time.Since(start))
		}
	})
}

func TestAWebhooksSecretIsNeverTold(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.URL.Query().Get("code"))
		w.Header().Set("Location", r.URL.String())
		http.Error(w, r.URL.String(), code)
	}))
	try := func(code string, wantAgain bool) {
		hook, err := Webhook(strings.Replace(server.URL, "//", "//SECRET:SECRET@", 1) + "/SECRET?key=SECRET&code=" + code)
		if err != nil {
			t.Fatal(err)
		}
		err = hook.Deliver(t.Context(), []byte("{}"))
		if err == nil || strings.Contains(hook.String()+err.Error(), "SECRET") || errors.As(err, new(Again)) != wantAgain {
			t.Errorf("code %s: %s: %#v", code, hook, err)
		}
	}
	try("404", false)
	try("302", false)
	try("503", true)
	server.Close()
	try("200", true)
	for _, bad := range []string{"chat.example.com/SECRET", "ftp://example.com/SECRET", "https://example.com:SECRET", "https:///SECRET"} {
		if _, err := Webhook(bad); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestAProgram(t *testing.T) {
	t.Setenv("XDPLIMIT_NOTIFY", "SECRET")
	run := func(limit time.Duration, script string) string {
		path := filepath.Join(t.TempDir(), "hook")
		if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
		hook, err := Program(path)
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		return hook.Deliver(ctx, []byte("message")).Error()
	}
	if got := run(time.Minute, `cat >&2; echo "$XDPLIMIT_NOTIFY" >&2; exit 3`); got != "exit status 3: message" {
		t.Errorf("a failure gave %q", got)
	}
	if got := run(100*time.Millisecond, "sleep 30"); !strings.Contains(got, "killed") {
		t.Errorf("a hang gave %q", got)
	}
}
