package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

const (
	// The pause after a failure doubles from the first to the longest.
	firstConsumePause, longestConsumePause = 100 * time.Millisecond, 10 * time.Second
	// A member's partitions share consumerFetchBytes, but each asks for at least minPartitionFetchBytes.
	consumerFetchBytes, minPartitionFetchBytes = 32 << 20, 16 << 10
)

// An ownedPartition is one partition, from its assignment to a member until the member gives it up.
type ownedPartition struct {
	brokerkit.TopicPartition
	member     *groupMember
	fetchBytes int32
	// stopReading lets the handler finish its message. stopHandler also ends the handler's context.
	stopReading, stopHandler context.CancelFunc
	// done is closed when the partition's goroutine has ended.
	done <-chan struct{}

	// member.mu guards the rest.

	topicID brokerkit.TopicID
	// handled is the offset of the first record that is not handled, and committed the group's offset as
	// far as is known. Both are [Earliest] until the group has one.
	handled, committed groupOffset
	// highestSent is the highest offset of the last commit that succeeded and those since, which may have too.
	highestSent int64
	// inTransaction is set while a transaction may commit the partition's offset.
	inTransaction bool
}

// startPartition starts to consume a partition, as one of so many.
func (m *groupMember) startPartition(tp brokerkit.TopicPartition, among int) *ownedPartition {
	p := &ownedPartition{TopicPartition: tp, member: m, handled: withoutEpoch(Earliest), committed: withoutEpoch(Earliest)}
	p.fetchBytes = int32(min(max(consumerFetchBytes/among, minPartitionFetchBytes), fetchMaxBytes))
	handlerCtx, stopHandler := context.WithCancel(m.ctx)
	ctx, stopReading := context.WithCancel(handlerCtx)
	p.stopReading, p.stopHandler = stopReading, stopHandler
	p.done = m.startWorker(tp, func() {
		returned := false
		defer func() {
			if !returned {
				m.stop(fmt.Errorf("%s: the handler called runtime.Goexit", tp))
			}
		}()
		p.run(ctx, handlerCtx)
		returned = true
	})
	return p
}

// run consumes the partition until ctx ends.
func (p *ownedPartition) run(ctx, handlerCtx context.Context) {
	m := p.member
	for failures := 1; ctx.Err() == nil; failures++ {
		err := p.read(ctx, handlerCtx)
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, ErrRecordsLost):
			m.stop(err)
		case errors.Is(err, controller.ErrUnknownTopic): // it is deleted, or so new that this broker has yet to hear
			pauseAfter(ctx, failures)
		case err != nil:
			m.logger.Error("a consumer cannot read a partition, and will try again", "partition", p.String(), "error", err)
			m.waits.tried(p.String(), err)
			pauseAfter(ctx, failures)
			m.waits.tried(p.String(), nil)
		}
	}
}

// pauseAfter waits after so many failures in a row, unless ctx ends.
func pauseAfter(ctx context.Context, failures int) {
	select {
	case <-time.After(min(firstConsumePause<<min(failures-1, 10), longestConsumePause)):
	case <-ctx.Done():
	}
}

// read handles the records from the first that is not handled, until something fails.
func (p *ownedPartition) read(ctx, handlerCtx context.Context) error {
	in, from, err := p.position(ctx)
	if err != nil {
		return err
	}
	reader := p.member.fetcher.newReader(in, from)
	reader.maxBytes = p.fetchBytes
	// This passes markers and aborted records.
	reader.onBatchEnd = func(next int64) { p.setHandled(groupOffset{next, reader.lastEpoch}) }
	err = reader.run(ctx, func(r Record) bool { return p.handle(ctx, handlerCtx, in, r, reader.lastEpoch) })
	switch {
	case errors.Is(err, kerr.OffsetOutOfRange):
		return p.onOutOfRange(ctx, reader, err)
	case errors.Is(err, ErrTruncated): // new records take those offsets, and must not be skipped
		p.setHandled(withoutEpoch(min(reader.truncatedAt, reader.next)))
	}
	return err
}

// position returns where to read. The first time, it asks the coordinator.
func (p *ownedPartition) position(ctx context.Context) (topicIDPartition, groupOffset, error) {
	m := p.member
	m.mu.Lock()
	in, from := topicIDPartition{p.TopicPartition, p.topicID}, p.handled
	m.mu.Unlock()
	if in.id != (brokerkit.TopicID{}) {
		return in, from, nil
	}
	defer m.waits.begin("the group's offsets are not yet known: an open transaction holds one, or the coordinator is loading")()
	in, err := m.broker.findPartition(ctx, p.TopicPartition)
	if err == nil {
		err = m.awaitCommit(ctx) // one from an earlier assignment of the partition
	}
	if err == nil {
		from, err = m.router.stableOffset(ctx, m.Group, in)
	}
	if err != nil {
		return in, groupOffset{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p.topicID, p.handled, p.committed = in.id, from, from
	return in, from, nil
}

// onOutOfRange is for a reader whose offset is not in the log. It returns nil if reading may go on.
func (p *ownedPartition) onOutOfRange(ctx context.Context, reader *partitionReader, cause error) error {
	m := p.member
	_, from, err := p.position(ctx)
	if err != nil || from.offset == Earliest { // retention has moved the start since it was looked up
		return err
	}
	if from.leaderEpoch >= 0 { // it may be only the epoch that the log does not have
		p.setHandled(withoutEpoch(from.offset))
		return nil
	}
	resume, err := reader.listOffset(ctx, reader.topicIDPartition, Earliest, readCommitted)
	if err != nil {
		return err
	}
	if !m.SkipLost {
		return fmt.Errorf("%s: %w, %d: to go on from %d, reset the group's offset or set Consumer.SkipLost: %w", p.TopicPartition, ErrRecordsLost, from.offset, resume, cause)
	}
	m.logger.Error("a partition no longer has a consumer's offset", "partition", p.String(), "offset", from.offset, "resuming_at", resume, "error", cause)
	p.setHandled(withoutEpoch(resume))
	return nil
}

// handle calls the handler until it has handled the record. It reports false if ctx ends first.
func (p *ownedPartition) handle(ctx, handlerCtx context.Context, in topicIDPartition, r Record, leaderEpoch int32) bool {
	m := p.member
	for attempt := 1; ctx.Err() == nil; attempt++ {
		d := &delivery{partition: p, in: in, offset: r.Offset, leaderEpoch: leaderEpoch}
		// The record is copied, so that the next attempt does not see what this one did to it.
		err := m.handler.call(handlerCtx, Message{Record: cloneRecord(r), Topic: p.Topic, Partition: p.Partition, Attempt: attempt, delivery: d})
		handled, err := d.finish(handlerCtx, err)
		switch {
		case errors.Is(err, ErrStop):
			m.stop(fmt.Errorf("%s at offset %d: %w", p.TopicPartition, r.Offset, err))
		case err == nil || handlerCtx.Err() != nil:
		case handled:
			m.logger.Warn("a handler failed after its transaction had committed the message", "partition", p.String(), "offset", r.Offset, "error", err)
		default:
			m.logger.Warn("a handler failed, and will get the message again", "partition", p.String(), "offset", r.Offset, "attempt", attempt, "error", err)
		}
		if handled {
			p.setHandled(d.next())
			return true
		}
		pauseAfter(ctx, attempt)
	}
	return false
}

func (p *ownedPartition) setHandled(next groupOffset) {
	m := p.member
	m.mu.Lock()
	defer m.mu.Unlock()
	p.handled = next
	m.signalProgress()
}
