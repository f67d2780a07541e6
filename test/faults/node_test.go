package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/test/internal/netns"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// node is one broker, with its host and disk.
type node struct {
	*run
	id     int32
	host   netns.Host
	disk   netns.Disk
	args   []string
	output *os.File

	mu            sync.Mutex
	process       *proc.Process // nil while it is meant to be down
	onFormerStore bool
	// mayJoinFormer is set if its next process may start among voters that have yet to hear of a recovery.
	mayJoinFormer bool
}

func (n *node) addr() string { return fmt.Sprintf("%s:%d", n.host.Addr, kafkaPort) }

func (n *node) monitorAddr() string { return fmt.Sprintf("%s:%d", n.host.Addr, monitorPort) }

func (n *node) dir() string { return filepath.Join(n.disk.Dir, "data") }

func (n *node) raftDir() string { return filepath.Join(n.dir(), "raft") }

func (n *node) replicaDir(s *stream) string {
	return filepath.Join(n.dir(), dirName(s.name, s.partition))
}

// start runs the broker.
func (n *node) start() error { return n.spawn(n.args...) }

// spawn runs a command of brokerkit that must not end until it is stopped or killed.
func (n *node) spawn(args ...string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		return fmt.Errorf("broker %d is already running", n.id)
	}
	return n.spawnLocked(args)
}

func (n *node) spawnLocked(args []string) error {
	fmt.Fprintf(n.output, "== %sstarting %s\n", timeOfDay(), args[0])
	cmd := n.host.Command(*program, args...)
	cmd.Stdout, cmd.Stderr = n.output, n.output
	p, err := proc.Start(cmd)
	if err != nil {
		return err
	}
	n.process, n.onFormerStore, n.mayJoinFormer = p, n.mayJoinFormer, false
	go func() {
		<-p.Done()
		if err := n.exited(p, cmd.ProcessState); err != nil {
			n.fail(err)
		}
	}()
	return nil
}

// exited returns an error for any end that was not asked for, but one: the manual says that
// a broker stops when Raft's cluster is replaced under it, and is to be started again.
func (n *node) exited(p *proc.Process, state *os.ProcessState) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	asked := n.process != p
	if asked && (state.Success() || state.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL) {
		return nil
	}
	said := n.lastOutput()
	if !n.onFormerStore || state.ExitCode() != 1 || !bytes.Contains(said, []byte(controller.ErrStoreClosed.Error())) {
		return fmt.Errorf("broker %d ended with %v:\n%s", n.id, state, said)
	}
	if asked {
		return nil
	}
	return n.spawnLocked(n.args)
}

// expectNewStore notes that Raft's cluster is about to be replaced under the running broker.
func (n *node) expectNewStore() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.onFormerStore = true
}

// expectFormerQuorum notes that the stopped broker may be started before the recovered voter,
// among others that still have their files.
func (n *node) expectFormerQuorum() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.mayJoinFormer = n.process == nil
}

func (n *node) lastOutput() []byte {
	const size = 4096
	end, _ := n.output.Seek(0, io.SeekCurrent)
	said, _ := io.ReadAll(io.NewSectionReader(n.output, max(0, end-size), size)) // it only adds to a failure's report
	return said
}

// release returns the process, which may end from now on.
func (n *node) release() (*proc.Process, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.process
	if p == nil {
		return nil, fmt.Errorf("broker %d is not running", n.id)
	}
	n.process = nil
	return p, nil
}

// kill ends the process with SIGKILL. It is an error if there is none.
func (n *node) kill() error {
	p, err := n.release()
	if err == nil {
		p.Kill()
	}
	return err
}

// stop ends the process with SIGTERM, after which it must exit with zero.
func (n *node) stop() error {
	p, err := n.release()
	if err != nil {
		return err
	}
	return p.Terminate()
}

func (n *node) restart() error { return errors.Join(n.kill(), n.start()) }

// end is stop if clean is set, and otherwise kill.
func (n *node) end(clean bool) error {
	if clean {
		return n.stop()
	}
	return n.kill()
}

// freeze returns once the process is stopped by SIGSTOP.
func (n *node) freeze() error {
	return n.await(fmt.Sprintf("broker %d to pause", n.id), func(context.Context) error {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.process == nil {
			return errors.New("it is not running")
		}
		if err := n.process.Signal(syscall.SIGSTOP); err != nil {
			return err
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.process.PID()))
		if err == nil && !bytes.Contains(status, []byte("State:\tT")) {
			err = errors.New("it still runs")
		}
		return err
	})
}

func (n *node) thaw() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		_ = n.process.Signal(syscall.SIGCONT) // fails only if it has ended, which spawn judges
	}
}

// each acts on all the nodes at once.
func each(nodes []*node, act func(*node) error) error {
	errs := make([]error, len(nodes))
	var acting sync.WaitGroup
	for i, n := range nodes {
		acting.Go(func() { errs[i] = act(n) })
	}
	acting.Wait()
	return errors.Join(errs...)
}

// endAll stops the nodes cleanly, or kills them so that none outlives another.
func endAll(nodes []*node, clean bool) error {
	if !clean {
		if err := each(nodes, (*node).freeze); err != nil {
			return err
		}
	}
	return each(nodes, func(n *node) error { return n.end(clean) })
}
