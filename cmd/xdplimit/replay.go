package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/replay"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupObserve, newReplayCommand) }

type replayFlags struct {
	source   *policySource
	local    []string
	verdicts string
	asJSON   *bool
}

func newReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay CAPTURE",
		Short: "Try a policy on a capture, or measure its sources' rates",
		Long: `Run a pcap or pcapng file, which may be gzipped, through the real program, on
the capture's clock. CAPTURE may be - for the standard input. No interface and
no running limiter is touched.

With no policy and no limit it drops nothing, and says how fast sources send.`,
		Example: `  xdplimit replay monday.pcap --local 192.0.2.1
  xdplimit replay monday.pcap --rate 100/s --burst 200
  xdplimit replay monday.pcap --policy policy.yaml --verdicts verdicts.tsv`,
		Args: takes(1, 1),
	}
	f := &replayFlags{source: policyFlags(cmd)}
	cmd.Flags().StringSliceVar(&f.local, "local", nil, "leave out the packets from `CIDR`, the capturing host; may be repeated")
	cmd.Flags().StringVar(&f.verdicts, "verdicts", "",
		"write a line for each packet to `FILE`, or - for those alone on the standard output")
	f.asJSON = jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) }
	return cmd
}

func (f *replayFlags) run(cmd *cobra.Command, path string) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	capture, err := openCapture(path)
	if err != nil {
		return err
	}
	defer capture.Close()
	if isSameFile(capture.Name(), f.verdicts) || isSameFile(f.source.file, f.verdicts) {
		return policy.Invalidf("--verdicts %s would overwrite an input: name another file", f.verdicts)
	}
	report, err := f.replay(cmd, capture, options)
	if _, damaged := errors.AsType[*replay.CaptureError](err); damaged {
		return policy.Invalidf("%s: %w", capture.Name(), err)
	}
	if report != nil {
		err = errors.Join(err, f.print(cmd, report))
	}
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted before the end of the capture")
	}
	return err
}

func (f *replayFlags) options() (o replay.Options, err error) {
	if f.verdicts == "-" && *f.asJSON {
		return o, policy.Invalidf("--verdicts - and --json both need the standard output: give --verdicts a file")
	}
	if o.Local, err = parseEntries(f.local); err != nil {
		return o, fmt.Errorf("--local %w", err)
	}
	o.Policy, err = f.source.load()
	return o, err
}

func openCapture(path string) (*os.File, error) {
	if path == "-" {
		if page.IsTerminal(os.Stdin) {
			return nil, policy.Invalidf(`the standard input is a terminal: name a file, or pipe one in, as in "tcpdump -w - | xdplimit replay -"`)
		}
		return os.Stdin, nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, policy.Invalidf("%s is a directory: name a pcap or pcapng file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, policy.Invalidf("cannot read %s: %w", path, errors.Unwrap(err))
	}
	return file, nil
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && first.Mode().IsRegular() && os.SameFile(first, second)
}

func (f *replayFlags) replay(cmd *cobra.Command, capture *os.File, o replay.Options) (*replay.Report, error) {
	ctx, stop := untilInterrupted(cmd)
	defer stop()
	progress := startProgress(cmd.ErrOrStderr(), capture)
	defer progress.stop()
	if f.verdicts == "" {
		return replay.Run(ctx, progress, o)
	}
	verdicts := &verdictFile{path: f.verdicts}
	o.Each = verdicts.write
	report, err := replay.Run(ctx, progress, o)
	if report != nil { // a capture with no packets still gets its file
		err = cmp.Or(verdicts.open(), err)
	}
	return report, cmp.Or(err, verdicts.close())
}

func (f *replayFlags) print(cmd *cobra.Command, report *replay.Report) error {
	defer func() {
		for _, note := range page.Oddities(report) {
			say(cmd, "%s", note)
		}
	}()
	switch {
	case *f.asJSON:
		return printJSON(cmd, page.Advised(report))
	case f.verdicts != "-":
		page.Replay(cmd.OutOrStdout(), page.Advised(report))
	}
	return nil
}

// verdictFile is made only with its first line, so that a replay that cannot
// start leaves an earlier one alone.
type verdictFile struct {
	path  string
	file  io.Closer
	lines *bufio.Writer
}

func (v *verdictFile) open() error {
	if v.file != nil {
		return nil
	}
	file, err := createOutput(v.path)
	if err == nil {
		v.file, v.lines = file, bufio.NewWriter(file)
	}
	return err
}

func (v *verdictFile) write(number uint64, verdict control.Verdict) error {
	if err := v.open(); err != nil {
		return err
	}
	word := "pass"
	if verdict.Drop {
		word = "drop"
	}
	_, err := fmt.Fprintf(v.lines, "%d\t%s\t%s\t%s\t%d\n",
		number, word, verdict.Reason, cmp.Or(verdict.Rule, "-"), verdict.Delay.Nanoseconds())
	return err
}

func (v *verdictFile) close() error {
	if v.file == nil {
		return nil
	}
	return cmp.Or(v.lines.Flush(), v.file.Close())
}
