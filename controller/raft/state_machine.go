package raft

import (
	"fmt"
	"io"
	"sync"

	hraft "github.com/hashicorp/raft"
)

// A stateMachine is the state as hashicorp/raft drives it. It also hands each outcome to
// whoever proposed the command, because a future of that library cannot be
// abandoned, and may never be answered once it shuts down.
type stateMachine struct {
	disk        *disk
	beforeApply func(command)

	mu      sync.Mutex
	state   *state
	waiting map[string]chan outcome // by proposal id
	changed chan struct{}           // closed and replaced whenever state changes
}

func newStateMachine(d *disk, beforeApply func(command)) *stateMachine {
	return &stateMachine{
		disk: d, beforeApply: beforeApply,
		state: newState(&snapshotState{}), waiting: map[string]chan outcome{}, changed: make(chan struct{}),
	}
}

// view calls read with the state, and returns a channel that is closed at its next change.
func (m *stateMachine) view(read func(*state)) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	read(m.state)
	return m.changed
}

// expect returns where the outcome of the command with that id will arrive.
func (m *stateMachine) expect(proposalID string) (_ <-chan outcome, abandon func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	result := make(chan outcome, 1)
	m.waiting[proposalID] = result
	return result, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.waiting, proposalID)
	}
}

// Apply implements [hraft.FSM].
func (m *stateMachine) Apply(l *hraft.Log) any {
	c, err := decode[command](l.Data)
	if err != nil {
		m.disk.fail(fmt.Errorf("entry %d cannot be read: %w", l.Index, err))
	}
	if m.disk.err() != nil { // an earlier entry may have been skipped
		return nil
	}
	if m.beforeApply != nil {
		m.beforeApply(*c)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	result := m.state.apply(l.Index, c)
	if waiter, ok := m.waiting[c.ProposalID]; ok {
		delete(m.waiting, c.ProposalID)
		waiter <- result
	}
	m.notifyLocked()
	return nil
}

func (m *stateMachine) notifyLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// Snapshot implements [hraft.FSM].
func (m *stateMachine) Snapshot() (hraft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.snapshot(), m.disk.err()
}

// Restore implements [hraft.FSM].
func (m *stateMachine) Restore(from io.ReadCloser) error {
	restored, err := readSnapshotState(from)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = newState(restored)
	m.notifyLocked()
	return nil
}

func readSnapshotState(from io.Reader) (*snapshotState, error) {
	data, err := io.ReadAll(from)
	if err != nil {
		return nil, err
	}
	return decode[snapshotState](data)
}

// Persist implements [hraft.FSMSnapshot]. Its caller closes or cancels the sink.
func (i *snapshotState) Persist(sink hraft.SnapshotSink) error {
	_, err := sink.Write(encode(i))
	return err
}

// Release implements [hraft.FSMSnapshot].
func (*snapshotState) Release() {}
