package raft

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// transport carries hashicorp/raft's messages over the connections that clients use
// too. Unlike that library's own, it checks whom a message is for and what it holds,
// and falls silent when the disk fails.
type transport struct {
	node     *node
	incoming chan hraft.RPC
	// started is closed once node.raft and heartbeat are set.
	started   chan struct{}
	heartbeat func(hraft.RPC)
}

var _ hraft.WithPreVote = (*transport)(nil)

func newTransport(n *node) *transport {
	return &transport{node: n, incoming: make(chan hraft.RPC), started: make(chan struct{})}
}

func (t *transport) Consumer() <-chan hraft.RPC { return t.incoming }

func (t *transport) SetHeartbeatHandler(handle func(hraft.RPC)) { t.heartbeat = handle }

func (t *transport) LocalAddr() hraft.ServerAddress {
	return raftMember{Voter: t.node.self, raftID: t.node.disk.RaftID}.server().Address
}

func (t *transport) EncodePeer(_ hraft.ServerID, addr hraft.ServerAddress) []byte {
	return []byte(addr)
}

func (t *transport) DecodePeer(addr []byte) hraft.ServerAddress { return hraft.ServerAddress(addr) }

func (t *transport) AppendEntriesPipeline(hraft.ServerID, hraft.ServerAddress) (hraft.AppendPipeline, error) {
	return nil, hraft.ErrPipelineReplicationNotSupported
}

func (t *transport) AppendEntries(id hraft.ServerID, addr hraft.ServerAddress, req *hraft.AppendEntriesRequest, resp *hraft.AppendEntriesResponse) error {
	size := 0
	for _, l := range req.Entries {
		size += len(l.Data)
	}
	r, err := t.send(id, addr, raftRequest{Append: req, PrevChecksum: t.node.checksumBefore(req)}, size)
	if err != nil && !isHeartbeat(req) {
		t.awaitPeer(id, addr, req.Term)
	}
	return copyResponse(resp, r.Append, err)
}

func (t *transport) InstallSnapshot(id hraft.ServerID, addr hraft.ServerAddress, req *hraft.InstallSnapshotRequest, resp *hraft.InstallSnapshotResponse, data io.Reader) error {
	snapshot, err := io.ReadAll(data)
	if err != nil {
		return err
	}
	r, err := t.send(id, addr, raftRequest{Install: req, Snapshot: snapshot}, len(snapshot))
	if err != nil {
		t.awaitPeer(id, addr, req.Term)
	}
	return copyResponse(resp, r.Install, err)
}

func (t *transport) RequestVote(id hraft.ServerID, addr hraft.ServerAddress, req *hraft.RequestVoteRequest, resp *hraft.RequestVoteResponse) error {
	r, err := t.send(id, addr, raftRequest{Vote: req}, 0)
	return copyResponse(resp, r.Vote, err)
}

func (t *transport) RequestPreVote(id hraft.ServerID, addr hraft.ServerAddress, req *hraft.RequestPreVoteRequest, resp *hraft.RequestPreVoteResponse) error {
	r, err := t.send(id, addr, raftRequest{PreVote: req}, 0)
	return copyResponse(resp, r.PreVote, err)
}

func (t *transport) TimeoutNow(id hraft.ServerID, addr hraft.ServerAddress, req *hraft.TimeoutNowRequest, _ *hraft.TimeoutNowResponse) error {
	_, err := t.send(id, addr, raftRequest{TimeoutNow: req}, 0)
	return err
}

func copyResponse[T any](to, from *T, err error) error {
	if err == nil && from == nil {
		return errors.New("its reply is of the wrong kind")
	}
	if err == nil {
		*to = *from
	}
	return err
}

func isHeartbeat(req *hraft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
}

// send waits longer for a message of a larger size. Its reply is never nil.
func (t *transport) send(id hraft.ServerID, addr hraft.ServerAddress, req raftRequest, size int) (*reply, error) {
	n := t.node
	if err := n.checkMayTakePart(n.alive.Done(), &req); err != nil {
		return &reply{}, err
	}
	wait := n.cfg.requestTimeout()
	if req.Append == nil || !isHeartbeat(req.Append) {
		wait = 4*wait + transferTime(size)
	}
	ctx, cancel := context.WithTimeout(n.alive, wait)
	defer cancel()
	req.To = string(id)
	group := n.disk.groupID()
	r, err := n.peers.call(ctx, memberOf(hraft.Server{Address: addr}).Addr, &request{Op: opRaft, Group: group, Wait: wait, Progress: n.progress(), Raft: &req})
	if err == nil {
		err = n.observePeer(group, r.Progress)
	}
	if err != nil {
		return &reply{}, err
	}
	return r, nil
}

// awaitPeer holds a failed send until the peer is back, or no longer matters. Each
// failure doubles the library's pause, up to ten seconds, in which a voter that had
// returned would be no help to the quorum.
func (t *transport) awaitPeer(id hraft.ServerID, addr hraft.ServerAddress, term uint64) {
	<-t.started
	n, peer := t.node, memberOf(hraft.Server{ID: id, Address: addr})
	for n.raft.State() == hraft.Leader && n.raft.CurrentTerm() == term {
		if now, _ := n.members().find(peer.raftID); now.Addr != peer.Addr {
			return
		}
		if s, err := n.probe(peer.Addr); err == nil && s.RaftID == peer.raftID && !s.Older {
			return
		}
		if !syncx.Sleep(n.alive, n.cfg.retryPause()) {
			return
		}
	}
}

// receive hands a peer's message to the library.
func (t *transport) receive(ctx context.Context, req *request) (*reply, error) {
	d := t.node.disk
	if req.Raft == nil || req.Group == "" {
		return nil, errors.New("the message is incomplete")
	}
	if req.Raft.To != d.RaftID {
		return nil, fmt.Errorf("it has the Raft id %s, not %s", d.RaftID, req.Raft.To)
	}
	rpc, err := req.Raft.rpc()
	if err != nil {
		return nil, fmt.Errorf("it cannot accept the message: %w", err)
	}
	if err := t.node.checkMayTakePart(ctx.Done(), req.Raft); err != nil {
		return nil, err
	}
	if err := d.joinGroup(req.Group); err != nil {
		return nil, err
	}
	if err := t.node.checkHistory(req.Raft); err != nil {
		return nil, err
	}
	r, err := t.deliver(ctx, rpc)
	if install, ok := rpc.Command.(*hraft.InstallSnapshotRequest); ok && err == nil && r.Install.Success {
		d.dropSuperseded(install.LastLogIndex, install.LastLogTerm)
	}
	return r, err
}

// campaignNow starts an election without the usual wait.
func (t *transport) campaignNow() {
	header := hraft.RPCHeader{ProtocolVersion: hraft.ProtocolVersionMax}
	_, _ = t.deliver(t.node.alive, hraft.RPC{Command: &hraft.TimeoutNowRequest{RPCHeader: header}})
}

func (t *transport) deliver(ctx context.Context, rpc hraft.RPC) (*reply, error) {
	n := t.node
	ctx, cancel := syncx.JoinContext(ctx, n.alive)
	defer cancel()
	response := make(chan hraft.RPCResponse, 1)
	rpc.RespChan = response
	// A heartbeat need not wait behind a write to the disk, unless it changes the term
	// or the role, which must not happen beside the library's own loop.
	if req, ok := rpc.Command.(*hraft.AppendEntriesRequest); ok && isHeartbeat(req) &&
		n.raft.State() == hraft.Follower && n.raft.CurrentTerm() == req.Term {
		t.heartbeat(rpc)
	} else {
		select {
		case t.incoming <- rpc:
		case <-ctx.Done():
		}
	}
	select {
	case got := <-response:
		var r reply
		r.Append, _ = got.Response.(*hraft.AppendEntriesResponse)
		r.Vote, _ = got.Response.(*hraft.RequestVoteResponse)
		r.PreVote, _ = got.Response.(*hraft.RequestPreVoteResponse)
		r.Install, _ = got.Response.(*hraft.InstallSnapshotResponse)
		return &r, got.Error
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// rpc checks the message, so that nothing is stored that could not be read back.
func (r *raftRequest) rpc() (hraft.RPC, error) {
	switch {
	case r.Append != nil:
		for i, l := range r.Append.Entries {
			index := r.Append.PrevLogEntry + 1 + uint64(i)
			if l == nil || l.Index != index {
				return hraft.RPC{}, fmt.Errorf("entry %d is missing", index)
			}
			err := checkEntry(l)
			if err == nil && l.Type == hraft.LogCommand {
				_, err = decode[command](l.Data)
			}
			if err != nil {
				return hraft.RPC{}, fmt.Errorf("entry %d: %w", index, err)
			}
		}
		return hraft.RPC{Command: r.Append}, nil
	case r.Install != nil:
		_, err := decode[snapshotState](r.Snapshot)
		return hraft.RPC{Command: r.Install, Reader: bytes.NewReader(r.Snapshot)}, errors.Join(err, checkConfiguration(r.Install.Configuration))
	case r.Vote != nil:
		return hraft.RPC{Command: r.Vote}, nil
	case r.PreVote != nil:
		return hraft.RPC{Command: r.PreVote}, nil
	case r.TimeoutNow != nil:
		return hraft.RPC{Command: r.TimeoutNow}, nil
	}
	return hraft.RPC{}, errors.New("it is of an unknown kind")
}
