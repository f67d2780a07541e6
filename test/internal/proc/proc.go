// Package proc runs child processes that cannot outlive the test binary, even
// when it is killed or times out, and keeps their output for failure reports.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is generous because reaching it is a failure,
// and a busy machine is not.
const Patience = 3 * time.Minute

// A Process is a started child.
type Process struct {
	cmd         *exec.Cmd
	stdout, all output
	done        chan struct{}
	err         error // set before done is closed
}

// Start starts cmd and collects whichever of its outputs are not already set.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = io.MultiWriter(&p.stdout, &p.all)
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.all
	}
	cmd.WaitDelay = 5 * time.Second
	dieWithParent(cmd)

	started := make(chan error)
	go func() {
		// The kernel kills the child when the thread that forked it ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("a peer is missing; run test/run --install: %w", err)
	} else if err != nil {
		return nil, err
	}
	return p, nil
}

// Background starts cmd for the length of the test, and logs its output if the
// test fails.
func Background(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Log(p.Report())
		}
	})
	return p
}

// Run runs cmd to its end and returns its standard output. An error quotes
// both outputs.
func Run(cmd *exec.Cmd) (string, error) {
	p, err := Start(cmd)
	if err != nil {
		return "", err
	}
	err = p.Wait()
	return p.Stdout(), err
}

// MustRun is [Run] for a command that has to succeed.
func MustRun(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := Run(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Output returns both outputs so far, interleaved.
func (p *Process) Output() string { return p.all.String() }

// Report names the command and quotes the end of its output.
func (p *Process) Report() string {
	return fmt.Sprintf("%s %s\n%s", filepath.Base(p.cmd.Path),
		tail(strings.Join(p.cmd.Args[1:], " "), 300), tail(p.Output(), 16<<10))
}

// Signal sends sig without waiting for its effect.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Kill ends the process as kill -9 does, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only when it is gone already
	<-p.done
}

// Terminate sends SIGTERM and waits. Any exit status but zero is an error.
func (p *Process) Terminate() error {
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("%w: %s", err, p.Report())
	}
	return p.Wait()
}

// Wait waits for the process to exit, and kills it after [Patience].
func (p *Process) Wait() error {
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.Kill()
		return fmt.Errorf("still running after %v: %s", Patience, p.Report())
	}
	if p.err != nil {
		return fmt.Errorf("%w: %s", p.err, p.Report())
	}
	return nil
}

// Await polls ready until it returns nil. It gives up when the process exits,
// or after [Patience]. It pauses for a fiftieth of the time so far, so a benchmark
// can time it.
func (p *Process) Await(ready func() error) error {
	began, deadline := time.Now(), time.After(Patience)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(max(time.Since(began)/50, time.Millisecond)):
		case <-deadline:
			return fmt.Errorf("after %v: %w: %s", Patience, err, p.Report())
		case <-p.done:
			if ready() == nil {
				return nil
			}
			return fmt.Errorf("%w, and the process ended (%v): %s", err, p.cmd.ProcessState, p.Report())
		}
	}
}

func tail(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return "..." + s[len(s)-n:]
}

// output is a buffer that can be read while a process writes to it.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}
