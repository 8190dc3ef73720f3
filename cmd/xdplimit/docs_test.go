package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// The manual is a test. In each page, in order:
//   - a yaml block is a whole policy, and must pass check;
//   - a yaml or text block that starts with a file's name in a comment is saved under it;
//   - each xdplimit command of an sh block runs, and must succeed unless it ends in "# fails" or "# exit N".
//
// Commands that never end by themselves, or need more than a namespace, are only parsed.
var (
	fencedBlock    = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	savedName      = regexp.MustCompile(`^ *# ([\w/-]+\.\w+)\n`)
	commandLine    = regexp.MustCompile(`(?m)^ *(?:sudo )?(xdplimit\b(?:.*\\\n)*.*)$`)
	expectedStatus = regexp.MustCompile(`# (?:fails|exit (\d))$`)
	endOfArguments = regexp.MustCompile(` (\||\d?>|<|&|;)`)
)

const repository = "../.."

func TestManual(t *testing.T) {
	pages, _ := filepath.Glob(repository + "/docs/*.md")
	readme, _ := filepath.Glob(repository + "/README.md")
	if len(pages) == 0 {
		t.Fatal("no pages")
	}
	for _, path := range append(pages, readme...) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(path)
			testbed.Check(t, err)
			r := newReader(t)
			for _, block := range fencedBlock.FindAllStringSubmatch(string(text), -1) {
				r.follow(block[1], block[2])
			}
		})
	}
}

func TestManualCoversEveryCommand(t *testing.T) {
	text, err := os.ReadFile(repository + "/docs/commands.md")
	testbed.Check(t, err)
	for _, cmd := range newRoot().Commands() {
		if !cmd.Hidden && !strings.Contains(string(text), "`"+cmd.Name()) {
			t.Errorf("docs/commands.md does not have %q", cmd.Name())
		}
	}
}

// reader follows one page, on a host and in a directory of its own.
type reader struct {
	t        *testing.T
	host     *testbed.Host
	dir      string
	attached bool
}

func newReader(t *testing.T) *reader {
	host, _ := testbed.Pair(t)
	host.Exec(t, "ip link add eth1 up type veth peer name peer1", "ip link set peer1 up")
	r := &reader{t: t, host: host, dir: t.TempDir()}
	testbed.Check(t, errors.Join(
		os.CopyFS(filepath.Join(r.dir, "examples"), os.DirFS(repository+"/examples")),
		os.CopyFS(r.dir, os.DirFS(repository+"/examples")),
		os.Link(filepath.Join(r.dir, "dns.yaml"), filepath.Join(r.dir, "policy.yaml")),
		os.Symlink(testbed.Binary(t), filepath.Join(r.dir, "xdplimit")),
	))
	return r
}

func (r *reader) follow(language, body string) {
	name := "block.yaml"
	if match := savedName.FindStringSubmatch(body); match != nil && filepath.IsLocal(match[1]) {
		name = match[1]
	}
	switch language {
	case "text":
		r.save(name, body)
	case "yaml":
		r.save(name, body)
		r.run("xdplimit check " + name)
	case "sh":
		for _, match := range commandLine.FindAllStringSubmatch(body, -1) {
			r.command(match[1])
		}
	}
}

func (r *reader) save(name, body string) {
	path := filepath.Join(r.dir, name)
	testbed.Check(r.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path), os.WriteFile(path, []byte(body), 0o600)))
}

func (r *reader) command(line string) {
	cmd, args, err := parseCommand(line)
	switch {
	case err != nil && !expectedStatus.MatchString(line):
		r.t.Errorf("%s\n%v", line, err)
	case err == nil && !r.canRun(cmd, args, line):
	default:
		if !r.attached {
			r.host.Run(r.t, "attach", "eth0", "--rate", "1000/s")
		}
		r.run(line)
		r.attached = cmd.Name() != "detach" || r.host.Try(r.t, "status").Status == 0
	}
}

func (r *reader) canRun(cmd *cobra.Command, args []string, line string) bool {
	name := strings.Fields(cmd.CommandPath() + " status")[1]
	switch name {
	case "top":
		return cmd.Flag("once").Changed
	case "replay":
		_, err := os.Stat(filepath.Join(r.dir, args[0]))
		return err == nil
	}
	return !slices.Contains([]string{"demo", "agent", "fleet", "capture", "doctor", "suggest"}, name) && !strings.Contains(line, " /")
}

// parseCommand checks a line's flags and arguments against the real command tree.
func parseCommand(line string) (*cobra.Command, []string, error) {
	words, err := exec.Command("sh", "-c", `printf '%s\n' `+endOfArguments.Split(line, 2)[0]).Output()
	root := newRoot()
	if err != nil {
		return root, nil, err
	}
	root.InitDefaultCompletionCmd()
	cmd, rest, err := root.Find(strings.Split(strings.TrimSpace(string(words)), "\n")[1:])
	if err != nil {
		return root, nil, err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	if err := cmd.ParseFlags(rest); err != nil || cmd.Flag("help").Changed {
		return root, nil, err
	}
	return cmd, cmd.Flags().Args(), cmd.ValidateArgs(cmd.Flags().Args())
}

func (r *reader) run(line string) {
	shell := r.host.Command("bash", "-o", "pipefail", "-c", `sudo() { "$@"; }; `+line)
	shell.Dir = r.dir
	shell.Env = append(r.host.Environ(), "PATH="+r.dir+":"+os.Getenv("PATH"), "HOME="+r.dir)
	result := testbed.Finish(r.t, shell)
	ok := result.Status == 0
	if want := expectedStatus.FindStringSubmatch(line); want != nil {
		ok = result.Status != 0 && (want[1] == "" || want[1] == strconv.Itoa(result.Status))
	}
	if !ok {
		r.t.Errorf("%s\nexit status %d: %s", line, result.Status, result.Stderr)
	}
}
