package raft

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// An op says what a request asks.
type op string

const (
	// Any voter answers these.
	opStatus   op = "status"
	opRaft     op = "raft"
	opLogin    op = "login"
	opAnnounce op = "announce"

	// Only the leader answers these. Each may safely be sent again.
	opHello   op = "hello"
	opGet     op = "get"
	opList    op = "list"
	opCommit  op = "commit"
	opWatch   op = "watch"
	opOpen    op = "open"
	opRenew   op = "renew"
	opEnd     op = "end"
	opMembers op = "members"
	opAdd     op = "add"
	opRemove  op = "remove"
)

type request struct {
	Op op `codec:"op"`
	// Group is the sender's Raft group, if it knows.
	Group string `codec:"group,omitempty"`
	// Wait is how long the sender will wait for the reply.
	Wait time.Duration `codec:"wait,omitempty"`
	// Progress is a voter's own, and Seen, in a probe, is what it has seen of the others.
	Progress *progress  `codec:"progress,omitempty"`
	Seen     []progress `codec:"seen,omitempty"`
	// From is the address of the voter that sends a probe.
	From string `codec:"from,omitempty"`
	// Mechanism and Token are one message of a SASL login.
	Mechanism string `codec:"mechanism,omitempty"`
	Token     []byte `codec:"token,omitempty"`

	Keys    []string             `codec:"keys,omitempty"`
	After   uint64               `codec:"after,omitempty"`
	Commit  *commit              `codec:"commit,omitempty"`
	Timeout time.Duration        `codec:"timeout,omitempty"`
	Session controller.SessionID `codec:"session,omitempty"`
	Voter   Voter                `codec:"voter"`
	Raft    *raftRequest         `codec:"raft,omitempty"`

	Announce *announcement `codec:"announce,omitempty"`
}

// An announcement is what a Store tells every voter of itself. See owners.go.
type announcement struct {
	// Process is drawn each time a Store is opened.
	Process string `codec:"process"`
	// Addr accepts connections for as long as the process lives.
	Addr     string                 `codec:"addr"`
	Sessions []controller.SessionID `codec:"sessions,omitempty"`
}

// A raftRequest holds one of hashicorp/raft's.
type raftRequest struct {
	// To is a Raft id, which a successor at the same address does not answer to.
	To         string                        `codec:"to"`
	Append     *hraft.AppendEntriesRequest   `codec:"append,omitempty"`
	Vote       *hraft.RequestVoteRequest     `codec:"vote,omitempty"`
	PreVote    *hraft.RequestPreVoteRequest  `codec:"pre_vote,omitempty"`
	TimeoutNow *hraft.TimeoutNowRequest      `codec:"stand,omitempty"`
	Install    *hraft.InstallSnapshotRequest `codec:"install,omitempty"`
	Snapshot   []byte                        `codec:"snapshot,omitempty"`
	// PrevChecksum is that of the entry before those in Append, if the leader has it.
	PrevChecksum []byte `codec:"prev_checksum,omitempty"`
}

type reply struct {
	// Unable says why this voter cannot answer now. Leader is where to ask, if it knows.
	Unable string `codec:"unable,omitempty"`
	Leader string `codec:"leader,omitempty"`
	// Refused says why no voter would do it.
	Refused string `codec:"refused,omitempty"`
	// Denied is set if the voter is unable because of who the sender is.
	Denied bool `codec:"denied,omitempty"`
	// Token answers one message of a SASL login.
	Token []byte `codec:"token,omitempty"`

	// Progress and Seen are as in a request.
	Progress *progress  `codec:"progress,omitempty"`
	Seen     []progress `codec:"seen,omitempty"`

	Group string `codec:"group,omitempty"`
	// Addrs is where the voters now are.
	Addrs []string `codec:"addrs,omitempty"`

	Outcome outcome  `codec:"outcome"`
	Entries []entry  `codec:"entries,omitempty"`
	Keys    []string `codec:"keys,omitempty"`
	Resync  bool     `codec:"resync,omitempty"`
	Members []Member `codec:"members,omitempty"`
	// Lasts runs parallel to Members. An earlier release leaves it out.
	Lasts  []lastEntry `codec:"lasts,omitempty"`
	Status status      `codec:"status"`

	Append  *hraft.AppendEntriesResponse   `codec:"append,omitempty"`
	Vote    *hraft.RequestVoteResponse     `codec:"vote,omitempty"`
	PreVote *hraft.RequestPreVoteResponse  `codec:"pre_vote,omitempty"`
	Install *hraft.InstallSnapshotResponse `codec:"install,omitempty"`
}

// A refusalError is an error that asking again, or elsewhere, would not change.
type refusalError struct{ error }

func refusef(format string, args ...any) error { return refusalError{fmt.Errorf(format, args...)} }

// A denialError is a voter's refusal to let someone in. Another voter may be configured otherwise.
type denialError struct{ error }

// failure returns the reply that reports err.
func failure(err error) *reply {
	if errors.As(err, &refusalError{}) {
		return &reply{Refused: err.Error()}
	}
	return &reply{Unable: err.Error(), Denied: errors.As(err, &denialError{})}
}

func (r *reply) err() error {
	switch {
	case r.Refused != "":
		return refusalError{errors.New(r.Refused)}
	case r.Denied:
		return denialError{errors.New(r.Unable)}
	case r.Unable != "":
		return errors.New(r.Unable)
	}
	return nil
}

// lastEntry is the end of a member's log.
type lastEntry struct {
	Index uint64 `codec:"index"`
	Term  uint64 `codec:"term"`
}

// status is what a voter says of itself.
type status struct {
	ID     brokerkit.BrokerID `codec:"id,omitempty"`
	RaftID string             `codec:"raft_id,omitempty"`
	// Group is empty if the voter has no state.
	Group     string  `codec:"group,omitempty"`
	Listed    []Voter `codec:"listed,omitempty"`
	LastIndex uint64  `codec:"last_index,omitempty"`
	LastTerm  uint64  `codec:"last_term,omitempty"`
	// HasLeader is set if it leads or knows who does.
	HasLeader bool `codec:"led,omitempty"`
	// Older is set if its files are an older copy, until it has resumed and found a leader.
	Older bool `codec:"older,omitempty"`
	// Candidate is set while the voter's [Store.Elector] runs.
	Candidate bool `codec:"standing,omitempty"`
}

// A frame is the magic, a big-endian length of four bytes, and that much of a
// request or reply. Each connection carries one exchange at a time.
const (
	magic    = "BKRF"
	maxFrame = 1 << 30
)

var errNotOurs = errors.New("it does not speak the Raft store's protocol: check the port, and that both sides or neither use TLS")

func writeFrame(w io.Writer, body []byte) error {
	if len(body) > maxFrame {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", len(body), maxFrame)
	}
	_, err := w.Write(append(binary.BigEndian.AppendUint32([]byte(magic), uint32(len(body))), body...))
	return err
}

func readFrame(r io.Reader, limit int64) ([]byte, error) {
	var head [len(magic) + 4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(head[len(magic):]))
	if string(head[:len(magic)]) != magic || size > maxFrame {
		return nil, errNotOurs
	}
	if size > limit {
		return nil, denialError{errLoginNeeded}
	}
	// Memory is taken as the bytes arrive, since the size that the sender claims may be false.
	body := bytes.NewBuffer(make([]byte, 0, min(size, 1<<20)+bytes.MinRead))
	_, err := io.CopyN(body, r, size)
	return body.Bytes(), err
}
