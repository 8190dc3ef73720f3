package notify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/secret"
	"github.com/xdplimit/xdplimit/internal/base/web"
	"github.com/xdplimit/xdplimit/policy"
)

type webhook struct{ url *url.URL }

// Webhook returns a receiver that gets each message as a POST.
func Webhook(address string) (Receiver, error) {
	parsed, err := url.Parse(strings.TrimSpace(address))
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" {
		return nil, policy.Invalidf("is not an HTTP URL, and is not shown since it may hold a secret: write it like https://chat.example.com/hooks/KEY")
	}
	return webhook{parsed}, nil
}

func (w webhook) String() string { return secret.Name(w.url.String()) }

func (w webhook) Deliver(ctx context.Context, event Event) error {
	message, err := formatFor(w.url).encode(event)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url.String(), bytes.NewReader(message))
	if err != nil {
		return secret.Hide(err, w.url.String())
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := web.Do(request)
	if errors.Is(err, web.ErrRedirect) {
		return err
	} else if err != nil {
		return again{error: err}
	}
	defer response.Body.Close()
	switch refusal, code := web.Refused(response), response.StatusCode; {
	case code/100 == 2:
		return nil
	case code/100 == 5 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout:
		return again{refusal, refusal.Wait}
	default:
		return refusal
	}
}

type program struct{ path string }

// Program returns a receiver that runs a program, with the message on its standard input.
// The receiver is of use even with an error, since the program is looked for again at each event.
func Program(name string) (Receiver, error) {
	_, err := exec.LookPath(name)
	if err != nil {
		err = fmt.Errorf("%q cannot be run (%w): name an executable file, with no arguments", name, errors.Unwrap(err))
	}
	return program{name}, err
}

func (p program) String() string { return p.path }

// Deliver asks for no second attempt, since the program may have acted before it failed.
func (p program) Deliver(ctx context.Context, event Event) error {
	message, err := format(usual).encode(event)
	if err != nil {
		return err
	}
	var complaint head
	cmd := exec.CommandContext(ctx, p.path)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(message), &complaint
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"XDPLIMIT_NOTIFY", "XDPLIMIT_REDIS", "XDPLIMIT_FLEET_LISTS", "NOTIFY_SOCKET"}, name)
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // a script's children too
	cmd.WaitDelay = time.Second
	switch err := cmd.Run(); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return errors.New("it took too long, and was killed")
	case len(complaint) > 0:
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(complaint))
	default:
		return err
	}
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(data []byte) (int, error) {
	const most = 200
	*h = append(*h, data[:min(len(data), most-len(*h))]...)
	return len(data), nil
}
