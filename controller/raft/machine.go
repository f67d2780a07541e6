package raft

import (
	"fmt"
	"io"
	"sync"

	hraft "github.com/hashicorp/raft"
)

// A machine is the state as hashicorp/raft drives it. It also hands each outcome to
// whoever proposed the command, because a future of that library cannot be
// abandoned, and may never be answered once it shuts down.
type machine struct {
	disk        *disk
	beforeApply func(command)

	mu      sync.Mutex
	state   *state
	waiting map[string]chan outcome // by ticket
	changed chan struct{}           // closed and replaced whenever state changes
}

func newMachine(d *disk, beforeApply func(command)) *machine {
	return &machine{
		disk: d, beforeApply: beforeApply,
		state: newState(&image{}), waiting: map[string]chan outcome{}, changed: make(chan struct{}),
	}
}

// view calls read with the state, and returns a channel that is closed at its next change.
func (m *machine) view(read func(*state)) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	read(m.state)
	return m.changed
}

// expect returns where the outcome of the command with that ticket will arrive.
func (m *machine) expect(ticket string) (_ <-chan outcome, abandon func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	result := make(chan outcome, 1)
	m.waiting[ticket] = result
	return result, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.waiting, ticket)
	}
}

// Apply implements [hraft.FSM].
func (m *machine) Apply(l *hraft.Log) any {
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
	if waiter, ok := m.waiting[c.Ticket]; ok {
		delete(m.waiting, c.Ticket)
		waiter <- result
	}
	m.announceLocked()
	return nil
}

func (m *machine) announceLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// Snapshot implements [hraft.FSM].
func (m *machine) Snapshot() (hraft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.image(), m.disk.err()
}

// Restore implements [hraft.FSM].
func (m *machine) Restore(from io.ReadCloser) error {
	restored, err := readImage(from)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = newState(restored)
	m.announceLocked()
	return nil
}

func readImage(from io.Reader) (*image, error) {
	data, err := io.ReadAll(from)
	if err != nil {
		return nil, err
	}
	return decode[image](data)
}

// Persist implements [hraft.FSMSnapshot]. Its caller closes or cancels the sink.
func (i *image) Persist(sink hraft.SnapshotSink) error {
	_, err := sink.Write(encode(i))
	return err
}

// Release implements [hraft.FSMSnapshot].
func (*image) Release() {}
