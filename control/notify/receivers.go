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

// String leaves out the user, the path and the query, any of which may be the secret.
func (w webhook) String() string { return w.url.Scheme + "://" + w.url.Host }

// A redirect would turn the POST into a GET, and lose the message in silence.
var client = http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (w webhook) Deliver(ctx context.Context, message []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url.String(), bytes.NewReader(message))
	if err != nil {
		return errors.Unwrap(err) // a url.Error quotes the URL
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return Again{errors.Unwrap(err)}
	}
	defer response.Body.Close()
	// The receiver's own words may quote the URL, so only its code is told.
	code := response.StatusCode
	err = fmt.Errorf("it answered %d %s", code, http.StatusText(code))
	switch {
	case code/100 == 2:
		return nil
	case code/100 == 5 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout:
		return Again{err}
	}
	return err
}

type program struct{ path string }

// Program returns a receiver that runs a program, with the message on its standard input.
func Program(name string) (Receiver, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return nil, policy.Invalidf("%q cannot be run (%w): name an executable file, with no arguments", name, errors.Unwrap(err))
	}
	return program{path}, nil
}

func (p program) String() string { return p.path }

// Deliver asks for no second attempt, since the program may have acted before it failed.
func (p program) Deliver(ctx context.Context, message []byte) error {
	var complaint head
	cmd := exec.CommandContext(ctx, p.path)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(message), &complaint
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"XDPLIMIT_NOTIFY", "XDPLIMIT_REDIS", "NOTIFY_SOCKET"}, name)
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
