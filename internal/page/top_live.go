package page

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	tea "charm.land/bubbletea/v2"

	"github.com/xdplimit/xdplimit/internal/observe/traffic"
)

// historyKept is more seconds than any terminal has columns.
const historyKept = 1000

// liveTop is the full-screen view. Its messages are snapshots, and the error that ends them.
type liveTop struct {
	shown         topPage
	history       []traffic.Verdicts
	width, height int
	paused        bool
	forget        atomic.Bool
	err           error
}

// LiveTop fills the terminal with a monitor's snapshots until the user quits.
func LiveTop(ctx context.Context, out io.Writer, monitor *traffic.Monitor) error {
	view := &liveTop{shown: topPage{colour: PaletteFor(out)}}
	program := tea.NewProgram(view, tea.WithOutput(out), tea.WithFPS(10))
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { program.Send(view.feed(ctx, monitor, program)) })
	if _, err := program.Run(); err != nil && !errors.Is(err, tea.ErrInterrupted) {
		return err
	}
	return view.err
}

// feed alone touches the monitor.
func (v *liveTop) feed(ctx context.Context, monitor *traffic.Monitor, program *tea.Program) error {
	for {
		snapshot, err := monitor.Next(ctx)
		if err != nil {
			return err
		}
		program.Send(snapshot)
		if v.forget.Swap(false) {
			monitor.ForgetRates()
		}
	}
}

func (v *liveTop) Init() tea.Cmd { return nil }

func (v *liveTop) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	switch m := message.(type) {
	case tea.WindowSizeMsg:
		v.width, v.height = m.Width, m.Height
	case tea.KeyPressMsg:
		return v, v.press(m.String())
	case *traffic.Snapshot:
		v.history = append(v.history[max(0, len(v.history)-historyKept):], m.LastSecond)
		if !v.paused {
			v.shown.Snapshot, v.shown.history = m, v.history
		}
	case error:
		v.err = m
		return v, tea.Quit
	}
	return v, nil
}

func (v *liveTop) press(key string) tea.Cmd {
	switch key {
	case "q", "esc", "ctrl+c":
		return tea.Quit
	case "ctrl+z":
		return tea.Suspend
	case "p", "space":
		v.paused = !v.paused
	case "b":
		v.shown.bits = !v.shown.bits
	case "r":
		v.forget.Store(true)
	}
	return nil
}

func (v *liveTop) View() tea.View {
	view := tea.NewView("Watching for a second…")
	if v.shown.Snapshot != nil {
		keys := "q quit  p pause  b bits  r reset"
		if v.paused {
			keys = "PAUSED: p goes on"
		}
		view.Content = strings.Join(v.shown.screen(v.width, v.height, keys), "\n")
	}
	view.AltScreen = true
	return view
}
