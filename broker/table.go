package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/wiring"
)

var (
	// ErrNotFound means that a table has no value for a key.
	ErrNotFound = log.ErrNotFound
	// ErrNotCompacted means that a topic cannot be a table, because of its cleanup.policy.
	ErrNotCompacted = errors.New("a table needs cleanup.policy=compact, without delete")
)

const (
	// tableSegmentBytes is small, since compaction leaves the active segment alone.
	tableSegmentBytes = "67108864"
	// brokersTimeout is how long the creation of a table waits for enough brokers to start.
	brokersTimeout = 30 * time.Second
)

// A Table is a compacted topic, read and written by key. A key's value is that of its last committed
// record, whoever produced it, and that record's offset is its version. A key may be empty, but not nil.
//
// Every call works on any broker, and carries on through failovers until its context ends. Once the topic
// is deleted, calls give [controller.ErrUnknownTopic]. The error of a write matches either
// [ErrOutcomeUnknown] or [ErrNotWritten].
//
// It is safe for concurrent use, and needs no closing.
type Table struct {
	broker *Broker
	// topic is as it was at first. Its name, id and number of partitions never change.
	topic *controller.Topic
}

// Table returns the table of that name. A missing topic is created with one partition. An existing one
// must have cleanup.policy=compact, and becomes a table for good: it can no longer gain partitions.
//
// While the cluster has too few brokers for a new topic's replicas, it waits up to 30 seconds for more.
func (b *Broker) Table(ctx context.Context, name string) (*Table, error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	topic, err := b.ensureTable(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("broker: table %q: %w", name, err)
	}
	return &Table{broker: b, topic: topic}, nil
}

func (b *Broker) ensureTable(ctx context.Context, name string) (*controller.Topic, error) {
	if err := cmp.Or(context.Cause(ctx), checkNotInternal(name)); err != nil {
		return nil, err
	}
	if err := b.checkTablesFormat(ctx); err != nil {
		return nil, err
	}
	spec := Topic{Name: name, Partitions: 1, Settings: map[string]string{
		settings.TableEnable: "true", "cleanup.policy": "compact", "segment.bytes": tableSegmentBytes,
	}}
	for began := time.Now(); ; {
		changed := b.node.Changed()
		topic, err := b.node.EnsureTopic(ctx, spec)
		switch {
		case errors.Is(err, controller.ErrInvalidReplicationFactor) && time.Since(began) < brokersTimeout:
			if awaitRetry(ctx, changed); ctx.Err() != nil {
				return nil, fmt.Errorf("%w, after: %w", context.Cause(ctx), err)
			}
		case err != nil:
			return nil, cmp.Or(context.Cause(ctx), err)
		case settings.IsTable(topic.Settings):
			return topic, nil
		default:
			if err := b.makeTable(ctx, topic); err != nil {
				return nil, cmp.Or(context.Cause(ctx), err)
			}
		}
	}
}

// makeTable turns a compacted topic into a table.
func (b *Broker) makeTable(ctx context.Context, topic *controller.Topic) error {
	md := b.node.Metadata()
	inForce := settings.ForTopic(topic.Settings, md.BrokerSettings(b.cfg.ID), md.BrokerSettings(controller.AllBrokers), b.cfg.Settings)
	switch {
	case !inForce.Compact:
		return fmt.Errorf("the topic exists, and is not compacted: %w", ErrNotCompacted)
	case inForce.Delete:
		return fmt.Errorf("the topic exists, and its retention would delete keys: %w", ErrNotCompacted)
	}
	errs, err := b.node.AlterSettings(ctx, []controller.SettingsChange{{Topic: topic.Name, Edits: []controller.Edit{
		{Name: settings.TableEnable, Value: "true"}, {Name: "cleanup.policy", Value: "compact"},
	}}}, controller.AdminOptions{})
	if err != nil {
		return err
	}
	return errs[0]
}

// Get returns a key's record, or [ErrNotFound] and a record whose offset is -1. It is linearizable: it
// sees every write that had returned, on any broker, when it was called. So it needs the partition's leader,
// and waits for an open transaction that has written the key.
func (t *Table) Get(ctx context.Context, key []byte) (Record, error) {
	return t.explainRead(t.broker.tables.Get(ctx, t.topic, key))
}

// GetStale is like [Table.Get], but reads this broker's own replica, with no leader and no network. The
// answer may be out of date, by any time, and older than an earlier call's. It is never uncommitted.
//
// If this broker has no replica of the key's partition, or one that has not caught up since it started, it
// asks the others. Only a replica that has caught up can say that a key is absent, so it may wait for one.
func (t *Table) GetStale(ctx context.Context, key []byte) (Record, error) {
	return t.explainRead(t.broker.tables.GetStale(ctx, t.topic, key))
}

func (t *Table) explainRead(rec Record, err error) (Record, error) {
	switch {
	case err == nil:
		return rec, nil
	case errors.Is(err, ErrNotFound):
		return Record{Offset: -1}, ErrNotFound
	}
	return Record{Offset: -1}, t.readError(err)
}

func (t *Table) readError(err error) error {
	return fmt.Errorf("broker: read table %q: %w", t.topic.Name, cmp.Or(context.Cause(t.broker.ctx), err))
}

// Put sets a key's value, and returns its record's offset once that is committed. A nil value is stored as
// an empty one.
func (t *Table) Put(ctx context.Context, key, value []byte) (offset int64, err error) {
	return t.write(ctx, nil, key, notNil(value))
}

// PutIf is [Table.Put] if the key's record is at the given offset or, for -1, if the key is absent.
// Otherwise it gives [ErrConflict]. It waits for an open transaction that has written the key.
func (t *Table) PutIf(ctx context.Context, key, value []byte, ifOffset int64) (offset int64, err error) {
	return t.write(ctx, new(LastIs(key, ifOffset)), key, notNil(value))
}

// Delete removes a key, whether or not it is there, and returns the offset of the tombstone.
func (t *Table) Delete(ctx context.Context, key []byte) (offset int64, err error) {
	return t.write(ctx, nil, key, nil)
}

// DeleteIf is [Table.Delete] under the condition of [Table.PutIf].
func (t *Table) DeleteIf(ctx context.Context, key []byte, ifOffset int64) (offset int64, err error) {
	return t.write(ctx, new(LastIs(key, ifOffset)), key, nil)
}

func (t *Table) write(ctx context.Context, cond *Condition, key, value []byte) (int64, error) {
	err := wiring.CheckKey(key)
	if cond != nil {
		err = cond.check()
	}
	if err != nil {
		return -1, fmt.Errorf("broker: write to table %q: %w: %w", t.topic.Name, ErrNotWritten, err)
	}
	ctx, cancel := t.broker.whileOpen(ctx)
	defer cancel()
	return t.broker.producer.write(ctx, partitionOfKey(t.topic, key), cond, []Record{{Key: key, Value: value}})
}

// notNil keeps a value from being taken for a tombstone.
func notNil(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}
