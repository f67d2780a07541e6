package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// Handle serves a request from another broker's [Transport], and adds the reply to
// a message, which the caller must send and then reset. Records are added as file
// regions. It may wait for replica.fetch.wait.max.ms, and keeps none of req.
//
// It trusts the sender to be the broker that it says it is. After an error, it is
// enough to fail the sender's round trip in any way.
func (m *Manager) Handle(ctx context.Context, req []byte, reply *zerocopy.Message) error {
	if err := m.handle(ctx, req, reply); err != nil {
		return fmt.Errorf("replica: %w", err)
	}
	return nil
}

func (m *Manager) handle(ctx context.Context, data []byte, reply *zerocopy.Message) error {
	switch {
	case m.ctx.Err() != nil:
		return ErrClosed
	case len(data) == 0:
		return errMalformed
	case data[0] != wireVersion && (len(data) < 2 || data[0] != requestKind(data[1]).version()):
		reply.AddBytes(encodeReplyHeader(statusBadVersion, 0))
		return nil
	}
	req, err := decodeRequest(data[1:])
	if err != nil {
		return err
	}
	if peer, live := m.cluster.Load().peers[req.from]; !live || req.brokerEpoch != peer.Epoch {
		reply.AddBytes(encodeReplyHeader(statusUnknownBroker, 0))
		return nil
	}
	if req.kind == kindProducers {
		return m.serveProducers(req, reply)
	}
	if req.kind == kindCopy {
		return m.serveCopy(req, reply)
	}
	s := m.session(req.from)
	if req.kind == kindFetch {
		return s.serveFetch(ctx, req, reply)
	}
	for _, at := range req.partitions {
		if p := m.lookup(at.id); p != nil {
			p.noteProgress(req.from, at.FetchState)
		}
	}
	if req.sequence != 0 {
		s.interrupt(req.fetchID)
	}
	reply.AddBytes(encodeReplyHeader(statusOK, 0))
	return nil
}

// session returns a follower's session, which it creates if need be.
func (m *Manager) session(follower brokerkit.BrokerID) *fetchSession {
	m.mu.RLock()
	s := m.sessions[follower]
	m.mu.RUnlock()
	if s != nil {
		return s
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sessions[follower] == nil {
		wake := make(chan struct{}, 1)
		m.sessions[follower] = &fetchSession{
			m: m, follower: follower,
			wake: wake, watermarkUpdate: lingerTimer{wake: wake}, serving: make(chan struct{}, 1),
			partitions: map[partitionID]*sessionPartition{}, needRecheck: map[*sessionPartition]struct{}{}, timeout: time.NewTimer(0),
		}
	}
	return m.sessions[follower]
}

// refreshSessions follows an update. A follower may have heard of it first and been refused, so
// each session looks again at such partitions. The sessions of brokers that have died are emptied.
func (m *Manager) refreshSessions() {
	m.mu.RLock()
	sessions := slices.Collect(maps.Values(m.sessions))
	m.mu.RUnlock()
	peers := m.cluster.Load().peers
	for _, s := range sessions {
		s.mu.Lock()
		s.recheck = true
		s.mu.Unlock()
		syncx.Signal(s.wake)
		if _, live := peers[s.follower]; !live {
			select {
			case s.serving <- struct{}{}:
				s.clear()
				<-s.serving
			default: // a fetch is being served; a later update will find the session idle
			}
		}
	}
}

// forgetFetchOrder lets each follower start a session with any fetch id. It follows a full update,
// which may come from a store restored from backup. A follower that has also lost its directory may
// then be given a broker epoch that it had before, and its fetches would look like late arrivals.
func (m *Manager) forgetFetchOrder() {
	m.mu.RLock()
	sessions := slices.Collect(maps.Values(m.sessions))
	m.mu.RUnlock()
	for _, s := range sessions {
		s.mu.Lock()
		s.acceptAnyID = true
		s.mu.Unlock()
	}
}

// serveProducers answers a request of kindProducers.
func (m *Manager) serveProducers(req *request, reply *zerocopy.Message) error {
	if len(req.partitions) != 1 {
		return errMalformed
	}
	var snapshot []byte
	refusal := ErrUnknownPartition
	if p := m.lookup(req.partitions[0].id); p != nil {
		snapshot, refusal = p.producersFor(req.partitions[0].FetchState)
	}
	code := slices.IndexFunc(refusals, func(known error) bool { return errors.Is(refusal, known) })
	reply.AddBytes(append([]byte{wireVersion, uint8(statusOK), uint8(code)}, snapshot...))
	return nil
}

func (p *Partition) producersFor(at replicacore.FetchState) ([]byte, error) {
	p.writeMu.Lock() // so that the log stays the leader's
	defer p.writeMu.Unlock()
	p.mu.Lock()
	err := p.core.CheckLeader(at.LeaderEpoch)
	p.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return p.log.ProducersBefore(at.Start), nil
}
