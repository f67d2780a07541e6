package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

// Verification is a token from [Partition.BeginVerification]. The zero value is never valid.
type Verification = log.Verification

// Unguarded is a [Verification] that is always valid, for a caller that orders a producer's batches
// and markers itself.
const Unguarded = log.Unguarded

// BeginVerification comes before the append of a transactional batch, whose producer and first
// sequence it is given. If needed is set, the batch would open a transaction here. The caller must
// then ask the coordinator whether that includes the partition, and append with the token.
//
// The token becomes void if the transaction ends meanwhile. So a batch that comes late cannot open
// a transaction that nobody will end.
//
// A partition that cannot commit gives [ErrNotEnoughReplicas], and so stays out of the transaction.
// Its marker would otherwise hold up every later transaction of the producer.
func (p *Partition) BeginVerification(from record.Producer) (v Verification, needed bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.core.CheckLeader(AnyEpoch); err != nil {
		return 0, false, p.wrap(err)
	}
	v, needed = p.log.BeginVerification(from) // even before a refusal, to keep later batches in order
	if !needed {
		return 0, false, nil
	}
	if err := p.core.CheckAppend(AnyEpoch, true); err != nil {
		return 0, false, p.wrap(err)
	}
	return v, true, nil
}

// MarkerOptions adjusts [Partition.AppendMarker].
type MarkerOptions struct {
	// EpochBumped is set if the marker moves its producer to a new epoch, as under KIP-890's
	// protocol. It cannot then end a transaction that was begun in that epoch.
	EpochBumped bool
}

// AppendMarker writes the marker that ends a producer's transaction. [Pending.Wait] waits until it
// is committed, and only then do readers of committed records pass the transaction. To repeat a
// marker is harmless. One that is out of date gives [log.ErrProducerEpoch] or
// [log.ErrCoordinatorEpoch].
func (p *Partition) AppendMarker(m record.Marker, opts MarkerOptions) (Pending, error) {
	return p.appendMarker(m, opts, AnyEpoch)
}

// WriteMarker is [Partition.AppendMarker], and then [Pending.Wait].
func (p *Partition) WriteMarker(ctx context.Context, m record.Marker, opts MarkerOptions) error {
	pending, err := p.AppendMarker(m, opts)
	if err != nil {
		return err
	}
	return pending.Wait(ctx)
}

func (p *Partition) appendMarker(m record.Marker, opts MarkerOptions, epoch int32) (Pending, error) {
	w := leaderWrite{
		batch: record.AppendMarker(nil, m, time.Now()), epoch: epoch,
		transaction: log.TransactionOptions{EpochPerTransaction: opts.EpochBumped},
		// Consumers need a marker in order to read on, so a full disk takes it out of the reserve.
		keep: datadir.KeptFromJournal,
	}
	if m.ProducerID < 0 || m.ProducerEpoch < 0 {
		w.invalid = fmt.Errorf("%w: a marker for producer %d in epoch %d", record.ErrInvalid, m.ProducerID, m.ProducerEpoch)
	}
	return p.write(w)
}

// Producers returns the idempotent and transactional producers that the replica remembers, in order
// of id. A follower's may be behind the leader's.
func (p *Partition) Producers() ([]log.ProducerInfo, error) {
	p.mu.Lock()
	_, err := p.viewLocked(AnyEpoch)
	l := p.log
	p.mu.Unlock()
	if err != nil && (l == nil || !errors.Is(err, ErrNotLeader)) {
		return nil, err
	}
	return l.Producers(), nil
}
