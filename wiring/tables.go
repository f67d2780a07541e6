package wiring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// MaxKeyBytes is the longest key that [Tables] looks up.
const MaxKeyBytes = 1 << 20

// staleTimeout is how long a stale read waits for one replica before it tries another.
const staleTimeout = time.Second

// TablesConfig describes a [Tables]. ID, Node and Replicas are required.
type TablesConfig struct {
	ID       brokerkit.BrokerID
	Node     *controller.Node
	Replicas *replica.Manager
	// Transport may be nil for a lone broker.
	Transport Transport
}

// Tables reads topics by key, on whichever broker has the answer. Its calls carry on through failovers
// until their context ends, or give [controller.ErrUnknownTopic] once the topic is deleted. It is safe for
// concurrent use.
type Tables struct {
	cfg   TablesConfig
	calls *batcher[tableOutcome]
}

// NewTables returns a Tables.
func NewTables(cfg TablesConfig) (*Tables, error) {
	if cfg.Node == nil || cfg.Replicas == nil {
		return nil, errors.New("wiring: tables need both a node and replicas")
	}
	calls := newBatcher[tableOutcome](cfg.Transport, tableSenders)
	calls.gathers = true
	return &Tables{cfg: cfg, calls: calls}, nil
}

// Close ends every call, and returns once the transport is no longer in use. It always returns nil.
func (t *Tables) Close() error {
	t.calls.close()
	return nil
}

// CheckFormat returns [controller.ErrNeedsFormat], with the command that helps, until the cluster's
// format allows tables and conditional writes.
func (t *Tables) CheckFormat() error {
	if format := t.cfg.Node.Metadata().Format; format != 0 {
		return controllercore.RefuseTables(format)
	}
	return nil
}

// Get returns a key's last committed record, or [log.ErrNotFound] if there is none or it is a
// tombstone. It is linearizable, and waits for an open transaction that has written the key. The key's
// partition is the one that [record.Partition] gives.
func (t *Tables) Get(ctx context.Context, topic *controller.Topic, key []byte) (record.Record, error) {
	return t.lookUp(ctx, topic, key, t.getFromLeader)
}

// GetStale is like [Tables.Get], but needs no leader, and may give an older answer. It reads this
// broker's replica if that has been in sync, and otherwise asks the others. It waits while no replica has
// a value and none can tell that the key is absent.
func (t *Tables) GetStale(ctx context.Context, topic *controller.Topic, key []byte) (record.Record, error) {
	return t.lookUp(ctx, topic, key, t.getFromAnyReplica)
}

// ConfirmedEnd holds the fields of a leader's [replica.ConfirmedRead].
type ConfirmedEnd struct {
	LeaderEpoch             int32
	HighWatermark, Rewrites int64
}

// ConfirmEnd returns an end below which lies every record that was committed before the call.
func (t *Tables) ConfirmEnd(ctx context.Context, topic *controller.Topic, partition int32) (end ConfirmedEnd, err error) {
	err = t.retry(ctx, topic, partition, func(md *controller.Metadata, state brokerkit.PartitionState) error {
		if state.Leader == t.cfg.ID {
			read, err := t.confirmRead(ctx, targetOf(state))
			end = endOf(read)
			return err
		}
		body, err := t.askLeader(ctx, md, state, confirmEndKind, nil)
		if err == nil {
			end, err = decodeEnd(body)
		}
		return err
	})
	return end, err
}

// A getFunc tries once to read a key, going by the given state of its partition.
type getFunc func(ctx context.Context, md *controller.Metadata, state brokerkit.PartitionState, key []byte) (record.Record, error)

func (t *Tables) lookUp(ctx context.Context, topic *controller.Topic, key []byte, get getFunc) (rec record.Record, err error) {
	if err := CheckKey(key); err != nil {
		return rec, err
	}
	partition := record.Partition(key, int32(len(topic.Partitions)))
	err = t.retry(ctx, topic, partition, func(md *controller.Metadata, state brokerkit.PartitionState) (err error) {
		rec, err = get(ctx, md, state, key)
		return err
	})
	return rec, err
}

// CheckKey returns an error for a key that is nil or longer than [MaxKeyBytes]. One that is empty is valid.
func CheckKey(key []byte) error {
	switch {
	case key == nil:
		return errors.New("the key is nil, which means that a record has none")
	case len(key) > MaxKeyBytes:
		return fmt.Errorf("the key has %d bytes, and the limit is %d", len(key), MaxKeyBytes)
	}
	return nil
}

// retry calls try with a partition's latest state until it has an answer.
func (t *Tables) retry(ctx context.Context, topic *controller.Topic, partition int32, try func(*controller.Metadata, brokerkit.PartitionState) error) error {
	backoff := syncx.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	var last error // the error of the latest try that ctx did not cut short
	for ctx.Err() == nil {
		if t.calls.ctx.Err() != nil {
			return errClosed
		}
		md := t.cfg.Node.Metadata()
		state, ok := md.Partition(brokerkit.TopicPartition{Topic: topic.Name, Partition: partition})
		if !ok || state.TopicID != topic.ID {
			return controller.ErrUnknownTopic
		}
		err := try(md, state)
		if err == nil || errors.Is(err, log.ErrNotFound) || errors.Is(err, replica.ErrNoSoundCopy) {
			return err
		}
		if !errors.Is(err, ctx.Err()) {
			last = err
		}
		if changed := t.cfg.Node.Changed(); t.cfg.Node.Metadata() == md {
			backoff.Wait(ctx, changed)
		}
	}
	if last == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w, after: %w", context.Cause(ctx), last)
}

func (t *Tables) getFromLeader(ctx context.Context, md *controller.Metadata, state brokerkit.PartitionState, key []byte) (record.Record, error) {
	if state.Leader == t.cfg.ID {
		read, err := t.confirmRead(ctx, targetOf(state))
		if err != nil {
			return record.Record{}, err
		}
		return read.Last(ctx, key)
	}
	body, err := t.askLeader(ctx, md, state, getKind, key)
	if err != nil {
		return record.Record{}, err
	}
	return decodeRecord(body, key)
}

func (t *Tables) getFromAnyReplica(ctx context.Context, md *controller.Metadata, state brokerkit.PartitionState, key []byte) (rec record.Record, err error) {
	p, err := t.replicaOf(targetOf(state))
	if err == nil && p.HasBeenInSync() {
		rec, err = p.LastStale(ctx, key)
		if err == nil || errors.Is(err, log.ErrNotFound) {
			return rec, err
		}
	}
	outOfSync := slices.DeleteFunc(slices.Clone(state.Replicas), func(id brokerkit.BrokerID) bool { return slices.Contains(state.ISR, id) })
	err = fmt.Errorf("no replica of %s is on a live broker", state.TopicPartition)
	for _, id := range slices.Concat(state.ISR, outOfSync) {
		switch b, live := md.Broker(id); {
		case id == t.cfg.ID && p != nil:
			rec, err = p.LastStale(ctx, key)
		case live:
			rec, err = t.askReplica(ctx, b.Addr, state, key)
		}
		if err == nil || errors.Is(err, log.ErrNotFound) {
			break
		}
	}
	return rec, err
}

func (t *Tables) replicaOf(target tableTarget) (*replica.Partition, error) {
	p, err := t.cfg.Replicas.Partition(target.TopicPartition)
	if err == nil && p.TopicID() != target.topicID {
		return nil, fmt.Errorf("%s: %w", target.TopicPartition, replica.ErrUnknownPartition)
	}
	return p, err
}

func (t *Tables) confirmRead(ctx context.Context, target tableTarget) (replica.ConfirmedRead, error) {
	p, err := t.replicaOf(target)
	if err != nil {
		return replica.ConfirmedRead{}, err
	}
	return p.ConfirmRead(ctx, target.leaderEpoch)
}

func endOf(read replica.ConfirmedRead) ConfirmedEnd {
	return ConfirmedEnd{LeaderEpoch: read.LeaderEpoch, HighWatermark: read.HighWatermark, Rewrites: read.Rewrites}
}
