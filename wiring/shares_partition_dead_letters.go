package wiring

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// Dead letters (KIP-1191)
//
// The source partition's leader writes them, a batch at a time, to the partition of the dead-letter
// topic that has the same number, modulo that topic's count. A record is finished with only once its letter
// is committed. Every failure is retried for as long as it lasts, even one that only a person can mend, such
// as a missing topic. Meanwhile the record counts as in flight, so enough of them stop the partition.

const (
	deadLettersEnabled = "errors.deadletterqueue.group.enable"
	// maxCopying is how many share partitions may read records for dead letters at once. Each may have
	// to decompress a batch.
	maxCopying = 2
	// refusedLetterPause follows a failure that only a person can mend.
	refusedLetterPause = 2 * time.Second
)

// errLettersRefused marks a failure that lasts until a topic or a setting is changed.
var errLettersRefused = errors.New("the dead-letter topic cannot take them")

// sendDeadLetters deals with the first of the letters that can be written, and tells the core which.
func (p *sharePartition) sendDeadLetters(letters []sharepartitioncore.DeadLetters) {
	group := p.all.groupSettings(p.key.Group)
	done, err := p.writeDeadLetters(group, letters)
	switch {
	case err == nil || p.checkLeading() != nil:
	case errors.Is(err, errLettersRefused), errors.Is(err, share.ErrInvalid):
		p.log(slog.LevelError, "records are waiting for their dead letters", "topic", group.DeadLetterTopic, "from", letters[0].First, "err", err)
		syncx.Sleep(p.ctx, refusedLetterPause)
	default:
		p.log(slog.LevelWarn, "cannot write dead letters, and will try again", "topic", group.DeadLetterTopic, "err", err)
		syncx.Sleep(p.ctx, shareRetryPause)
	}
	p.update(func(core *sharepartitioncore.Partition) { core.DeadLettersDone(done) })
}

// writeDeadLetters commits one batch, and returns the letters that need nothing more.
func (p *sharePartition) writeDeadLetters(group settings.Group, letters []sharepartitioncore.DeadLetters) ([]sharepartitioncore.DeadLetters, error) {
	if group.DeadLetterTopic == "" && !group.Queue {
		p.reportDropped(letters)
		return letters, nil
	}
	ctx, cancel := context.WithTimeout(p.ctx, callTimeout)
	defer cancel()
	topic, limits, err := p.all.deadLetterTopic(ctx, group)
	if err != nil {
		return nil, err
	}
	target := topic.Partitions[int(p.name.Partition)%len(topic.Partitions)].TopicPartition
	leader, err := p.all.shares.cfg.Node.Metadata().Leader(target)
	if err != nil {
		return nil, err
	}
	b := newDeadLetterBatch(p, letters, limits, group.DeadLetterCopy)
	if err := b.fill(); err != nil {
		return nil, err
	}
	if len(b.records) == 0 {
		return nil, b.refusal
	}
	if err := p.commitDeadLetters(leader, target, b); err != nil {
		return nil, err
	}
	p.all.counters.deadLetters.Add(int64(len(b.records)))
	for _, offset := range b.unread {
		p.log(slog.LevelWarn, "a dead letter lacks its record's key and value, which can no longer be read", "topic", topic.Name, "offset", offset)
	}
	return b.letters, nil
}

// commitDeadLetters returns [share.ErrInvalid] if the topic refuses the batch.
func (p *sharePartition) commitDeadLetters(leader controller.Broker, target brokerkit.TopicPartition, b *deadLetterBatch) error {
	batch, err := b.encode()
	if err != nil {
		return fmt.Errorf("%w: %w", share.ErrInvalid, err)
	}
	ctx, cancel := context.WithTimeout(p.ctx, callTimeout)
	defer cancel()
	s, req := p.all.shares, deadLetterAppend{partition: target, batch: batch}
	if leader.ID == s.cfg.ID {
		return s.appendDeadLetters(ctx, req)
	}
	_, err = deadLetterCall.send(ctx, s, leader.Addr, req)
	return err
}

func (p *sharePartition) reportDropped(letters []sharepartitioncore.DeadLetters) {
	var records int64
	for _, d := range letters {
		records += d.Last - d.First + 1
	}
	p.all.counters.deadLettersDropped.Add(records)
	p.log(slog.LevelError, "gave up records without writing their dead letters, since errors.deadletterqueue.topic.name is no longer set",
		"records", records, "from", letters[0].First, "to", letters[len(letters)-1].Last)
}

// deadLetterTopic returns a topic that may take dead letters, after creating it if that is allowed. The
// broker writes to it with its own rights, so a setting must mark it for that. So must its name, unless
// the group is a queue.
func (all *sharePartitions) deadLetterTopic(ctx context.Context, group settings.Group) (*controller.Topic, settings.Topic, error) {
	name := group.DeadLetterTopic
	refuse := func(format string, args ...any) (*controller.Topic, settings.Topic, error) {
		return nil, settings.Topic{}, fmt.Errorf("%w: %w", errLettersRefused, fmt.Errorf(format, args...))
	}
	cfg := all.shares.cfg
	topic, exists := cfg.Node.Metadata().Topic(name)
	switch {
	case name == "":
		return refuse("errors.deadletterqueue.topic.name is no longer set")
	case !group.Queue && !strings.HasPrefix(name, all.settings.DeadLetterPrefix):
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

// appendDeadLetters returns [share.ErrInvalid] if the topic refuses the batch.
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
