package replica

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// Any replica can ask any other for a copy of some batches.
//
//	request    as a fetch, with version 2, and one partition: its start, end and last epoch
//	           are those of a replicacore.CopyRequest
//	reply      version u8, status u8, outcome u8, the offset to ask for next i64, batches
//
// With CopyDamaged that offset is where the damage ends, and with CopyMissing where the
// records of the request's epoch end. It is zero if there is no such place.
const (
	kindCopy requestKind = 40

	// A reply has at most copyReplyBytes, or one batch.
	copyReplyBytes = 1 << 20
	// maxCopyBytes bounds a copy of more than one reply. Wider damage takes a refill.
	maxCopyBytes = 32 << 20
	copyTimeout  = 5 * time.Second
)

var errCopyUnsupported = errors.New("its release cannot send single batches")

// copyPart is one reply to a request for a copy.
type copyPart struct {
	outcome replicacore.CopyOutcome
	next    int64
	batches []byte
}

// serveCopy answers a request of kindCopy.
func (m *Manager) serveCopy(req *request, reply *zerocopy.Message) error {
	if len(req.partitions) != 1 {
		return errMalformed
	}
	var part copyPart
	at := req.partitions[0]
	if p := m.lookup(at.id); p != nil {
		part = p.readCopy(replicacore.CopyRequest{From: at.Start, To: at.End, Epoch: at.LastEpoch})
	}
	e := encoder{wireVersion, uint8(statusOK), uint8(part.outcome)}
	e.i64(part.next)
	reply.AddBytes(e)
	reply.AddBytes(part.batches)
	return nil
}

// readCopy reads the batches into memory, and not as a file region, so that the bytes that are sent
// are the ones that were verified.
func (p *Partition) readCopy(req replicacore.CopyRequest) copyPart {
	p.writeMu.Lock() // so that the log is not truncated meanwhile
	defer p.writeMu.Unlock()
	p.mu.Lock()
	outcome := p.core.AnswerCopy(req)
	p.mu.Unlock()
	part := copyPart{outcome: outcome}
	if outcome == replicacore.CopyMissing {
		if shared := (coreLog{p.log}).EndOfEpoch(req.Epoch); shared.Epoch == req.Epoch {
			part.next = shared.EndOffset
		}
	}
	if outcome != replicacore.CopyHeld {
		return part
	}
	region, next, err := p.log.Read(req.From, req.To, copyReplyBytes, true)
	if err == nil {
		defer region.Close()
		err = p.log.Verify(req.From, next) // even what was written a moment ago
	}
	if err == nil {
		part.batches, err = region.AppendTo(nil)
	}
	switch damage, located := errors.AsType[*log.CorruptError](err); {
	case located && damage.Offsets.From <= req.From:
		return copyPart{outcome: replicacore.CopyDamaged, next: damage.Offsets.To}
	case errors.Is(err, log.ErrCorrupt):
		return copyPart{outcome: replicacore.CopyDamaged}
	case err != nil:
		return copyPart{outcome: replicacore.CopyUnanswered}
	case next == req.From: // compaction has removed the rest
		next = req.To
	}
	part.next = next
	return part
}

func decodeCopyReply(data []byte) (copyPart, error) {
	d := decoder{rest: data}
	switch version, status := d.u8(), replyStatus(d.u8()); {
	case status == statusBadVersion:
		return copyPart{}, errCopyUnsupported
	case status == statusUnknownBroker:
		return copyPart{}, errUnknownBroker
	case version != wireVersion || status != statusOK:
		return copyPart{}, errMalformed
	}
	part := copyPart{outcome: replicacore.CopyOutcome(d.u8()), next: d.i64()}
	if d.bad || part.outcome > replicacore.CopyUnusable {
		return copyPart{}, errMalformed
	}
	part.batches = d.rest
	return part, nil
}

// repairRound is one try at each repair that is due.
type repairRound struct {
	m *Manager

	mu sync.Mutex
	// unreachable holds the error of each broker whose call has failed, so that the round waits
	// for it only once.
	unreachable map[brokerkit.BrokerID]error
}

// fetchCopy returns all that a replica has at the offsets.
func (c *repairRound) fetchCopy(p *Partition, source brokerkit.BrokerID, req replicacore.CopyRequest) (batches []byte, _ replicacore.CopyOutcome, _ error) {
	for req.From < req.To {
		if len(batches) > maxCopyBytes {
			return nil, replicacore.CopyUnusable, fmt.Errorf("the copy on broker %d is over %d bytes", source, maxCopyBytes)
		}
		part, err := c.ask(p, source, req)
		if errors.Is(err, errCopyUnsupported) {
			part = p.refetch(source, req)
		}
		if err != nil {
			err = fmt.Errorf("broker %d: %w", source, err)
		}
		switch {
		case part.outcome != replicacore.CopyHeld:
			return nil, part.outcome, err
		case part.next <= req.From:
			return nil, replicacore.CopyUnanswered, errMalformed
		}
		batches = append(batches, part.batches...)
		req.From = part.next
	}
	return batches, replicacore.CopyHeld, nil
}

func (c *repairRound) ask(p *Partition, source brokerkit.BrokerID, req replicacore.CopyRequest) (copyPart, error) {
	c.mu.Lock()
	earlier := c.unreachable[source]
	c.mu.Unlock()
	if earlier != nil {
		return copyPart{}, earlier
	}
	at := replicacore.FetchState{Start: req.From, End: req.To, LastEpoch: req.Epoch}
	reply, err := c.call(source, &request{kind: kindCopy, partitions: []partitionRequest{{p.id, at}}})
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.unreachable[source] = err
		return copyPart{}, err
	}
	return decodeCopyReply(reply)
}

func (c *repairRound) call(to brokerkit.BrokerID, req *request) (_ []byte, err error) {
	defer guard.Recover(&err, "Transport.RoundTrip")
	cluster := c.m.cluster.Load()
	peer, live := cluster.peers[to]
	if !live || c.m.cfg.Transport == nil {
		return nil, errors.New("it is not registered")
	}
	req.from, req.brokerEpoch = c.m.cfg.ID, cluster.brokerEpoch
	ctx, cancel := context.WithTimeout(c.m.ctx, copyTimeout)
	defer cancel()
	return c.m.cfg.Transport.RoundTrip(ctx, peer.Addr, req.appendTo(nil))
}
