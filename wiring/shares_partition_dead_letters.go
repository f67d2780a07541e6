package wiring

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// Dead letters (KIP-1191)
//
// The source partition's leader writes them, a batch at a time, to the partition of the dead-letter
// topic that has the same number, modulo that topic's count. A failure that may pass is retried for as
// long as it lasts. One that only a person can mend, such as a missing topic, drops the letters, as in
// Kafka: otherwise they would fill the limit on records in flight, and stop the group.

const (
	deadLettersEnabled = "errors.deadletterqueue.group.enable"
	// deadLetterBatchBytes is where a batch stops growing, if its topic allows so much.
	deadLetterBatchBytes = 256 << 10
	// maxDeadLetterBytes keeps a single letter within what one call to another broker may have.
	maxDeadLetterBytes = 2_000_000
)

// errNoDeadLetterTopic means that trying again does not help.
var errNoDeadLetterTopic = errors.New("the group has no dead-letter topic that can be used")

// sendDeadLetters deals with the first of the letters, and tells the core which.
func (p *sharePartition) sendDeadLetters(letters []sharepartitioncore.DeadLetters) {
	group := p.all.groupSettings(p.key.Group)
	done, err := p.writeDeadLetters(group, letters)
	switch {
	case err == nil:
		p.all.counters.deadLetters.Add(countLetters(done))
	case errors.Is(err, errNoDeadLetterTopic), errors.Is(err, share.ErrInvalid):
		done = letters
		p.all.counters.deadLettersDropped.Add(countLetters(done))
		p.log(slog.LevelError, "gave up records without writing their dead letters",
			"topic", group.DeadLetterTopic, "records", countLetters(done), "from", done[0].First, "to", done[len(done)-1].Last, "err", err)
	case p.checkLeading() == nil:
		p.log(slog.LevelWarn, "cannot write dead letters, and will try again", "topic", group.DeadLetterTopic, "err", err)
		syncx.Sleep(p.ctx, shareRetryPause)
	}
	p.update(func(core *sharepartitioncore.Partition) { core.DeadLettersDone(done) })
}

func countLetters(letters []sharepartitioncore.DeadLetters) (n int64) {
	for _, d := range letters {
		n += d.Last - d.First + 1
	}
	return n
}

// writeDeadLetters commits one batch, and returns the letters in it.
func (p *sharePartition) writeDeadLetters(group settings.Group, letters []sharepartitioncore.DeadLetters) ([]sharepartitioncore.DeadLetters, error) {
	s := p.all.shares
	ctx, cancel := context.WithTimeout(p.ctx, callTimeout)
	defer cancel()
	topic, limits, err := p.all.deadLetterTopic(ctx, group.DeadLetterTopic)
	if err != nil {
		return nil, err
	}
	target := topic.Partitions[int(p.name.Partition)%len(topic.Partitions)].TopicPartition
	leader, err := s.cfg.Node.Metadata().Leader(target)
	if err != nil {
		return nil, err
	}
	b := deadLetterBatch{p: p, maxBytes: min(limits.MaxMessageBytes, maxDeadLetterBytes), bytes: record.HeaderSize}
	for _, d := range letters {
		if more, err := b.addRange(ctx, d, group.DeadLetterCopy); err != nil {
			return nil, err
		} else if !more {
			break
		}
	}
	req := deadLetterAppend{partition: target}
	if req.batch, err = record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, b.records...); err != nil {
		return nil, fmt.Errorf("%w: %w", share.ErrInvalid, err)
	}
	if leader.ID == s.cfg.ID {
		_, err = deadLetterCall.serve(ctx, s, req)
	} else {
		_, err = deadLetterCall.send(ctx, s, leader.Addr, req)
	}
	if err != nil {
		return nil, err
	}
	for _, offset := range b.stripped {
		p.log(slog.LevelWarn, "a dead letter lacks its record's key and value, which are too large for its topic or can no longer be read", "topic", topic.Name, "offset", offset)
	}
	return b.letters, nil
}

// deadLetterTopic returns a topic that may take dead letters, after creating it if that is allowed. The
// broker writes to it with its own rights, so both its name and a setting must mark it for that.
func (all *sharePartitions) deadLetterTopic(ctx context.Context, name string) (*controller.Topic, settings.Topic, error) {
	refuse := func(format string, args ...any) (*controller.Topic, settings.Topic, error) {
		return nil, settings.Topic{}, fmt.Errorf("%w: %w", errNoDeadLetterTopic, fmt.Errorf(format, args...))
	}
	cfg := all.shares.cfg
	topic, exists := cfg.Node.Metadata().Topic(name)
	switch {
	case name == "":
		return refuse("errors.deadletterqueue.topic.name is no longer set")
	case !strings.HasPrefix(name, all.settings.DeadLetterPrefix):
		return refuse("its name does not begin with %q", all.settings.DeadLetterPrefix)
	case !exists && !all.settings.DeadLetterAutoCreate:
		return refuse("it does not exist: create it with %s=true", deadLettersEnabled)
	case !exists:
		var err error
		topic, err = cfg.Node.EnsureTopic(ctx, controller.TopicSpec{Name: name, Settings: map[string]string{deadLettersEnabled: "true"}})
		if errors.Is(err, controller.ErrInvalidTopic) || errors.Is(err, controller.ErrLimit) {
			return refuse("it cannot be created: %w", err)
		}
		if err != nil {
			return nil, settings.Topic{}, err
		}
	}
	cluster := cfg.Node.Metadata()
	limits := settings.ForTopic(topic.Settings, cluster.BrokerSettings(cfg.ID), cluster.BrokerSettings(controller.AllBrokers), cfg.Settings)
	if !limits.DeadLetters {
		return refuse("it does not have %s=true", deadLettersEnabled)
	}
	return topic, limits, nil
}

// A deadLetterBatch gathers one dead letter for each offset, until it is full.
type deadLetterBatch struct {
	p *sharePartition
	// maxBytes is the topic's limit on a batch, and bytes no less than this one's size.
	maxBytes, bytes int
	records         []record.Record
	letters         []sharepartitioncore.DeadLetters
	// stripped has the offsets whose keys and values should have been copied, and were not.
	stripped []int64
}

// addRange reports whether there is room for more.
func (b *deadLetterBatch) addRange(ctx context.Context, d sharepartitioncore.DeadLetters, copyRecords bool) (more bool, err error) {
	next := d.First
	addAbsentBelow := func(end int64) bool {
		for ; next < min(end, d.Last+1); next++ {
			if !b.add(d, record.Record{Offset: next}) {
				return false
			}
			if copyRecords {
				b.stripped = append(b.stripped, next)
			}
		}
		return true
	}
	for copyRecords && next <= d.Last {
		unreadableTo := d.Last + 1
		for rec, err := range b.p.replica.RecordsUncommitted(ctx, next) {
			if err != nil {
				if unreadableTo, err = endOfUnreadable(err, next); err != nil {
					return false, err
				}
				break
			}
			if !addAbsentBelow(rec.Offset) || next <= d.Last && !b.add(d, rec) {
				return false, nil
			}
			if next++; next > d.Last {
				break
			}
		}
		if !addAbsentBelow(unreadableTo) {
			return false, nil
		}
	}
	return addAbsentBelow(d.Last + 1), nil
}

// endOfUnreadable returns where to go on after a read at an offset has failed for good. It returns any
// other failure.
func endOfUnreadable(err error, offset int64) (int64, error) {
	if deleted, ok := errors.AsType[*log.RangeError](err); ok && deleted.Start > offset {
		return deleted.Start, nil
	}
	if damage, ok := errors.AsType[*log.CorruptError](err); ok && !errors.Is(err, replica.ErrRepairing) {
		return max(offset+1, damage.Offsets.To), nil
	}
	if errors.Is(err, record.ErrTooLarge) {
		return offset + 1, nil
	}
	return 0, err
}

// add reports whether the batch had room for a record's dead letter. An empty batch always has.
func (b *deadLetterBatch) add(d sharepartitioncore.DeadLetters, source record.Record) bool {
	reason := "Offset delivery count exceeded the threshold."
	if d.Rejected {
		reason = "Offset rejected by client."
	}
	letter := record.Record{Key: source.Key, Value: source.Value, Headers: []record.Header{
		{Key: "__dlq.errors.topic", Value: []byte(b.p.name.Topic)},
		{Key: "__dlq.errors.partition", Value: strconv.AppendInt(nil, int64(b.p.name.Partition), 10)},
		{Key: "__dlq.errors.offset", Value: strconv.AppendInt(nil, source.Offset, 10)},
		{Key: "__dlq.errors.group", Value: []byte(b.p.key.Group)},
		{Key: "__dlq.errors.delivery.count", Value: strconv.AppendInt(nil, int64(d.Deliveries), 10)},
		{Key: "__dlq.errors.message", Value: []byte(reason)},
	}}
	size := maxEncodedSize(letter)
	if len(b.records) > 0 && b.bytes+size > min(b.maxBytes, deadLetterBatchBytes) {
		return false
	}
	if b.bytes+size > b.maxBytes && len(letter.Key)+len(letter.Value) > 0 {
		letter.Key, letter.Value = nil, nil
		b.stripped = append(b.stripped, source.Offset)
	}
	b.bytes += size
	b.records = append(b.records, letter)
	d.First, d.Last = source.Offset, source.Offset
	b.letters = append(b.letters, d)
	return true
}

// maxEncodedSize allows for the longest form of each length in a record.
func maxEncodedSize(r record.Record) int {
	const recordOverhead, headerOverhead = 32, 4
	size := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// A deadLetterAppend is a batch for the leader of a dead-letter topic's partition. On the wire:
//
//	topic | partition i32 | batch bytes
type deadLetterAppend struct {
	partition brokerkit.TopicPartition
	batch     []byte
}

var deadLetterCall = shareCall[deadLetterAppend, struct{}]{
	kind: deadLetterKind,
	serve: func(ctx context.Context, s *Shares, req deadLetterAppend) (struct{}, error) {
		return struct{}{}, s.appendDeadLetters(ctx, req)
	},
	request: codec[deadLetterAppend]{
		append: func(dst []byte, req deadLetterAppend) []byte {
			dst = kbin.AppendInt32(kbin.AppendString(dst, req.partition.Topic), req.partition.Partition)
			return kbin.AppendBytes(dst, req.batch)
		},
		read: func(r *kbin.Reader) deadLetterAppend {
			return deadLetterAppend{brokerkit.TopicPartition{Topic: r.String(), Partition: r.Int32()}, r.Bytes()}
		},
	},
	result: noResult,
}

// appendDeadLetters returns [share.ErrInvalid] if the topic will never take the batch.
func (s *Shares) appendDeadLetters(ctx context.Context, req deadLetterAppend) error {
	p, err := s.cfg.Replicas.Partition(req.partition)
	if err != nil {
		return err
	}
	pending, err := p.Append(req.batch, replica.AppendOptions{})
	switch {
	case errors.Is(err, record.ErrInvalid), errors.Is(err, record.ErrTooLarge):
		return fmt.Errorf("%w: %w", share.ErrInvalid, err)
	case err != nil:
		return err
	}
	return pending.Wait(ctx)
}
