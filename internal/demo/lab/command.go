package lab

import (
	"bytes"
	"os/exec"
	"syscall"
)

// Cmd is an exec.Cmd that starts inside a namespace. Its process is killed when the lab closes or
// this process ends.
type Cmd struct {
	*exec.Cmd
	namespace *Namespace
}

// Command is exec.Command for a process inside the namespace.
func (n *Namespace) Command(name string, args ...string) *Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return &Cmd{cmd, n}
}

// Start starts the process and does not wait for it.
func (c *Cmd) Start() error { return c.namespace.onResidentThread(c.Cmd.Start) }

// Run starts the process and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output runs the process and returns its standard output.
func (c *Cmd) Output() ([]byte, error) {
	var output bytes.Buffer
	c.Stdout = &output
	err := c.Run()
	return output.Bytes(), err
}

// CombinedOutput runs the process and returns its standard output and error together.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	var output bytes.Buffer
	c.Stdout, c.Stderr = &output, &output
	err := c.Run()
	return output.Bytes(), err
}
