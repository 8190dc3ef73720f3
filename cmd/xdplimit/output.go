package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/internal/base/secret"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

// printJSON writes a command's data to stdout.
func printJSON(cmd *cobra.Command, data any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(data)
}

// say writes a line of message to stderr.
func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), page.OneLine(scrub(fmt.Sprintf(format, args...))))
}

// scrub takes the secrets of URLs out of a message or a line of the log, wherever the user put one.
func scrub(message string) string {
	foreign := func(variable string) bool { return !strings.HasPrefix(variable, "XDPLIMIT_") }
	return secret.Scrub(message, slices.Concat(os.Args, slices.DeleteFunc(os.Environ(), foreign)))
}

// checkedFile keeps the error of a write, so that pages need not check each line.
type checkedFile struct {
	*os.File
	err error
}

func (f *checkedFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	if err != nil {
		f.err = err
	}
	return n, err
}

// createOutput opens a file that the user named for writing; "-" is the standard output.
func createOutput(path string) (io.WriteCloser, error) {
	if path == "-" {
		return os.Stdout, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, policy.Invalidf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return file, nil
}

// createPrivate is createOutput for what only this user may read, even if the file exists already.
func createPrivate(path string) (io.WriteCloser, error) {
	if path == "-" {
		return os.Stdout, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, policy.Invalidf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	if err := takeOver(file); err != nil {
		_ = file.Close() // nothing was written
		return nil, policy.Invalidf("cannot keep other users from reading %s (%w): name another file", path, errors.Unwrap(err))
	}
	return file, nil
}

// takeOver makes a file this user's alone, and then empties it. A pipe or a device stores nothing, and is left as it is.
func takeOver(file *os.File) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if user := os.Geteuid(); int(info.Sys().(*syscall.Stat_t).Uid) != user {
		if err := file.Chown(user, -1); err != nil {
			return err
		}
	}
	if err := file.Chmod(0o600); err != nil {
		return err
	}
	return file.Truncate(0)
}
