package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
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

func (f receiverFunc) Deliver(ctx context.Context, event Event) error { return f(ctx, event) }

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
		hung := receiverFunc(func(ctx context.Context, _ Event) error { <-ctx.Done(); return again{error: ctx.Err()} })
		flaky := receiverFunc(func(context.Context, Event) error {
			if attempts++; attempts == 1 {
				return again{error: errors.New("busy")}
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
		err = hook.Deliver(t.Context(), Event{})
		if err == nil || strings.Contains(hook.String()+err.Error(), "SECRET") || errors.As(err, new(again)) != wantAgain {
			t.Errorf("code %s: %s: %#v", code, hook, err)
		}
	}
	try("404", false)
	try("302", false)
	try("307", false) // for ever
	try("503", true)
	server.Close()
	try("200", true)
	for _, bad := range []string{"chat.example.com/SECRET", "ftp://example.com/SECRET", "https://example.com:SECRET", "https:///SECRET"} {
		if _, err := Webhook(bad); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestRetryAfterHoldsBackRetriesAndLaterMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var times []time.Time
		n := Start([]Receiver{receiverFunc(func(context.Context, Event) error {
			times = append(times, time.Now())
			return again{errors.New("busy"), time.Hour}
		})}, slog.New(slog.DiscardHandler))
		n.Send(Event{})
		n.Send(Event{})
		time.Sleep(24 * time.Hour)
		n.Close()
		if len(times) != 10 || times[9].Sub(times[0]) != 9*time.Hour {
			t.Errorf("the attempts came at %v", times)
		}
	})
}

func TestAWebhookIsFollowedOnlyWithItsMessage(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event Event
		if code, err := strconv.Atoi(r.URL.Path[1:]); err == nil {
			w.Header().Set("Retry-After", "90")
			http.Redirect(w, r, "/new", code)
		} else if json.NewDecoder(r.Body).Decode(&event) != nil || event.Text != "hello" || r.Referer() != "" {
			t.Errorf("a %s came with %+v, from %q", r.Method, event, r.Referer())
		}
	}))
	defer server.Close()
	for code, want := range map[string]string{"307": "<nil>", "308": "<nil>", "301": "name the new URL", "303": "name the new URL", "429": "429"} {
		hook, _ := Webhook(server.URL + "/" + code)
		err := hook.Deliver(t.Context(), Event{Text: "hello"})
		if again, _ := errors.AsType[again](err); !strings.Contains(fmt.Sprint(err), want) || (again.wait == 90*time.Second) != (code == "429") {
			t.Errorf("%s: got %#v", code, err)
		}
	}
}

func TestEachChatGetsItsOwnFormatAndNoMarkup(t *testing.T) {
	event := Event{Event: "banned", Text: "<<!channel> @everyone <users/all> [a](b) & \x1b <1%"}
	usual := `"event":"banned","text":"&lt;&lt;!channel&gt; @_everyone &lt;users/all&gt; [a]_(b) &amp; \\x1b <1%","host":"","time":"0001-01-01T00:00:00Z"`
	discord := `"allowed_mentions":{"parse":[]},"content":"\\<\\<!channel\\> @_everyone \\<users/all\\> \\[a\\]_(b) & \\\\x1b \\<1%"`
	teams := usual + `,"type":"message","attachments":[{"contentType":"application/vnd.microsoft.card.adaptive","content":{"type":"AdaptiveCard","version":"1.2",
		"body":[{"type":"RichTextBlock","inlines":[{"type":"TextRun","text":"<<!channel> @everyone <users/all> [a](b) & \\x1b <1%"}]}]}}]`
	for address, fields := range map[string]string{
		"https://hooks.slack.com/services/KEY":                            usual,
		"https://notdiscord.com/api/webhooks/1/KEY":                       usual,
		"https://discord.com/api/webhooks/1/KEY/slack":                    usual,
		"https://discord.com/api/webhooks/1/KEY?thread_id=2":              discord,
		"https://canary.DiscordApp.com/api/v10/webhooks/1/KEY":            discord,
		"https://chat.googleapis.com/v1/spaces/A/messages?key=KEY":        `"text":"＜＜!channel> @everyone ＜users/all> [a](b) & \\x1b ＜1%"`,
		"https://prod-1.westus.logic.azure.com:443/workflows/KEY":         teams,
		"https://a.b.environment.api.powerplatform.com/powerautomate/KEY": teams,
	} {
		parsed, _ := url.Parse(address)
		message, err := formatFor(parsed).encode(event)
		var got, want any
		err = errors.Join(err, json.Unmarshal(message, &got), json.Unmarshal([]byte("{"+strings.ReplaceAll(fields, "_(", "\u200b(")+"}"), &want))
		if err != nil || fmt.Sprint(got) != strings.ReplaceAll(fmt.Sprint(want), "@_", "@\u200b") {
			t.Errorf("%s gets %s (%v)", address, message, err)
		}
	}
}

func TestDiscordGetsNoMoreThanItTakes(t *testing.T) {
	if content := discord(Event{Text: strings.Repeat("é", 3000)}).(object)["content"]; content != strings.Repeat("é", 2000) {
		t.Errorf("got %s", content)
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
		return hook.Deliver(ctx, Event{Event: "message"}).Error()
	}
	if got := run(time.Minute, `cut -c 11-17 >&2; echo "$XDPLIMIT_NOTIFY" >&2; exit 3`); got != "exit status 3: message" {
		t.Errorf("a failure gave %q", got)
	}
	if got := run(100*time.Millisecond, "sleep 30"); !strings.Contains(got, "killed") {
		t.Errorf("a hang gave %q", got)
	}
}
