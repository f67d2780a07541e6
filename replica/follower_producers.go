package replica

import (
	"context"
	"errors"
	"log/slog"

	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// A follower that begins at its leader's log start never sees the batches that retention has
// deleted, though their producers may still retry. So it asks the leader for those producers'
// state. It does so before it sends the fetch state that could put it in the ISR.
//
//	request    as a fetch, with one partition, and version 2
//	reply      version u8, status u8, refusal u8, then a producer snapshot
//
// A leader that speaks only version 1 says so, and the follower goes on without them.
const (
	kindProducers requestKind = 16
	// extendedVersion is that of the requests which a release that speaks only wireVersion refuses.
	extendedVersion uint8 = 2
)

var errNoProducers = errors.New("the leader's release cannot send them")

func (k requestKind) version() uint8 {
	if k == kindCopy || k == kindProducers {
		return extendedVersion
	}
	return wireVersion
}

func decodeProducersReply(data []byte) (snapshot []byte, refusal, err error) {
	switch {
	case len(data) < 3:
		return nil, nil, errMalformed
	case replyStatus(data[1]) == statusBadVersion:
		return nil, errNoProducers, nil
	case replyStatus(data[1]) == statusUnknownBroker:
		return nil, nil, errUnknownBroker
	case data[0] != wireVersion || replyStatus(data[1]) != statusOK || int(data[2]) >= len(refusals):
		return nil, nil, errMalformed
	}
	return data[3:], refusals[data[2]], nil
}

// producersFetch asks for the producers that the partitions of one fetch lack.
type producersFetch struct {
	c         *leaderClient
	leaderCtx context.Context
	// failed is set once a call has, so that the other partitions do not each wait for one.
	failed bool
}

// ensureProducers gives a partition the producers that it lacks, and reports whether it may follow.
func (pf *producersFetch) ensureProducers(p *Partition, at replicacore.FetchState) bool {
	if !p.needsProducers(at) {
		return true
	}
	if pf.failed {
		return false
	}
	f := pf.c.f
	reply, err := pf.c.call(pf.leaderCtx, &request{kind: kindProducers, partitions: []partitionRequest{{p.id, at}}}, f.requestTimeout, nil)
	var snapshot []byte
	var refusal error
	if err == nil {
		snapshot, refusal, err = decodeProducersReply(reply)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		f.requestTimeout = min(2*f.requestTimeout, maxRequestTimeout)
	}
	pf.failed = err != nil
	if err != nil || refusal != nil && !errors.Is(refusal, errNoProducers) {
		f.m.logger.Debug("could not fetch the producers of deleted batches", "leader", f.leader, "partition", p.tp, "err", errors.Join(err, refusal))
		return false
	}
	return p.adoptProducers(at, snapshot, refusal)
}

// needsProducers reports whether the log lacks producer state that this epoch's leader may be able
// to send.
func (p *Partition) needsProducers(at replicacore.FetchState) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log != nil && p.log.LacksProducers() && (p.producersRefused == nil || p.producersRefused.LeaderEpoch != at.LeaderEpoch)
}

// adoptProducers takes the leader's snapshot of producers or its refusal, and reports whether the
// partition may follow.
func (p *Partition) adoptProducers(asked replicacore.FetchState, snapshot []byte, refusal error) bool {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	_, current := p.core.Plan(asked, replicacore.Answer{})
	if refusal != nil {
		p.producersRefused = &asked
	}
	p.mu.Unlock()
	if !current {
		return false
	}
	err := refusal
	if err == nil {
		err = p.log.AdoptProducers(snapshot)
	}
	if err != nil {
		p.m.events.Log(slog.LevelWarn, "could not keep the producers of deleted batches", "", "partition", p.tp, "err", err)
	}
	return refusal != nil || !p.log.LacksProducers()
}
