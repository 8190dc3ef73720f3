package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control/page"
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
	fmt.Fprintln(cmd.ErrOrStderr(), page.OneLine(fmt.Sprintf(format, args...)))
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
func createOutput(path string, mode os.FileMode) (io.WriteCloser, error) {
	if path == "-" {
		return os.Stdout, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return nil, policy.Invalidf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return file, nil
}
