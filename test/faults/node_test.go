package faults

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/test/internal/netns"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// refusal matches the last words of a broker that cannot start yet: its former self is
// still registered, or its disk is full.
var refusal = regexp.MustCompile(`brokerkit: .*(with another data directory|no space left on device).*\n$`)

// node is one broker, with its host and disk.
type node struct {
	*run
	id     int32
	host   netns.Host
	disk   netns.Disk
	args   []string
	output *os.File

	mu      sync.Mutex
	process *proc.Process // nil while it is meant to be down
}

func (n *node) addr() string { return fmt.Sprintf("%s:%d", n.host.Addr, kafkaPort) }

func (n *node) dir() string { return filepath.Join(n.disk.Dir, "data") }

func (n *node) start() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.startLocked()
}

func (n *node) startLocked() error {
	fmt.Fprintf(n.output, "== %sstarting\n", timeOfDay())
	from, err := n.output.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	cmd := n.host.Command(*program, n.args...)
	cmd.Stdout, cmd.Stderr = n.output, n.output
	p, err := proc.Start(cmd)
	if err != nil {
		return err
	}
	n.process = p
	go func() {
		<-p.Done()
		if err := n.exited(p, cmd.ProcessState, from); err != nil {
			n.fail(err)
		}
	}()
	return nil
}

// exited starts a broker again if it refused to start for a passing reason, as a service
// manager would. Any other end that was not asked for is an error.
func (n *node) exited(p *proc.Process, state *os.ProcessState, from int64) error {
	sleep(n.ctx, 200*time.Millisecond)
	n.mu.Lock()
	defer n.mu.Unlock()
	if state.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL && n.process != p || n.ctx.Err() != nil {
		return nil
	}
	said, err := io.ReadAll(io.NewSectionReader(n.output, from, 1<<30))
	if err != nil {
		return err
	}
	if state.ExitCode() != 1 || !refusal.Match(said) || bytes.Contains(said, []byte("msg=serving")) {
		return fmt.Errorf("broker %d ended with %v:\n%s", n.id, state, said[max(0, len(said)-4096):])
	}
	if n.process != p {
		return nil
	}
	return n.startLocked()
}

func (n *node) kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		n.process.Kill()
		n.process = nil
	}
}

func (n *node) signal(sig syscall.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		_ = n.process.Signal(sig) // fails only if it has ended, which exited judges
	}
}
