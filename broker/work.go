package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// ErrLockLost is the cause with which a job's context ends if [Broker.Work] can no longer keep the job
// from other workers, as after a change of its partition's leader.
var ErrLockLost = errors.New("broker: the job's lock was lost")

// A Queue is a topic of jobs, and the share group that works on them. Group and Topic are required.
//
// MaxAttempts, Backoff, MaxBackoff and DeadLetter are stored as the group's settings, and so are the
// same for all its workers. For each, zero means whatever the group has, or else the default.
type Queue struct {
	Group string
	// Topic is created if it is missing.
	Topic string
	// MaxAttempts is how often a job is tried before it becomes a dead letter, up to 10,000. If there is a
	// dead-letter topic it defaults to 5. With neither, a job is tried until it succeeds.
	MaxAttempts int
	// Backoff is the wait after a job's first attempt, by default 100 ms. It doubles with each further
	// attempt up to MaxBackoff, which by default is ten times as long. Neither may exceed a day.
	Backoff, MaxBackoff time.Duration
	// DeadLetter is the topic for jobs that have had all their attempts. It is created if it is missing.
	// If only MaxAttempts is set, it defaults to Topic + ".dead".
	DeadLetter string
	// Concurrency is the most handlers that this call of Work runs at once, by default 128, up to 2,000.
	Concurrency int
}

const (
	defaultConcurrency = 128
	maxConcurrency     = 2000
)

// Work gives a queue's jobs to handle, several at once and in no fixed order. Any number of calls, on any
// brokers, share the jobs. A new queue starts at the earliest record, and reads only what is committed.
//
// A job is done once its handler has returned nil and that is stored, so after a crash or a change of
// leader it may run again. If the handler returns an error or panics, the job backs off while others go
// on. After its last attempt it is copied to the dead-letter topic, with the error in the header
// __dlq.errors.message. An attempt that the worker's crash cuts short counts too.
//
// A handler may take as long as it needs. Its context ends if the job's lock is lost, with [ErrLockLost]
// as the cause, and when Work is about to return. Work waits for its handlers, and stores what they
// return, for which [Broker.Close] and [Broker.Shutdown] allow a second.
// A last attempt that is interrupted by a stop, a change of leader or a broken connection is made again.
//
// Work carries on through failovers, and ends only with an error: that of ctx, [ErrClosed], a handler's
// that matches [ErrStop], [controller.ErrUnknownTopic] if the topic is deleted, or
// [controller.ErrInvalidSetting] if q is invalid or conflicts with the group's settings. If it has to wait, as
// for a leader or more brokers, it logs a warning, and adds the cause to the error of ctx.
func (b *Broker) Work(ctx context.Context, q Queue, handle Handler) error {
	running, left := b.consumers.add(ctx)
	defer left()
	w := &worker{broker: b, queue: q, handle: handle, events: burst.New(b.cfg.Logger)}
	defer w.events.Close()
	w.ctx, w.stop = context.WithCancelCause(running)
	defer w.stop(nil)
	w.waits = newWaitReport(w.ctx, q.Group, w.events)
	if err := w.run(); err != nil {
		w.fail(err)
	}
	return w.waits.explain(ctx)
}

// A worker is one call of [Broker.Work].
//
// It acquires a job only when it has a free slot to run it in. So no job waits behind a slow one, and a
// crash costs attempts only of jobs that were running. It joins the group, but takes jobs from every
// partition and not only from those that it is assigned, so that none waits for a member that is busy
// or has died. Each broker that leads some of them has a [jobSource].
type worker struct {
	broker  *Broker
	queue   Queue
	handle  Handler
	topicID brokerkit.TopicID
	events  *burst.Logger
	waits   *waitReport
	// maxDecompressed limits the records of a batch, in bytes.
	maxDecompressed int
	// slots has an element for each further handler that may run. Sources that wait for one take turns.
	slots chan struct{}
	// lateAcks has the goroutines that send them, which sources start.
	lateAcks sync.WaitGroup

	// ctx ends when the worker is to take no more jobs. Its cause is what Work returns.
	ctx  context.Context
	stop context.CancelCauseFunc
}

func (w *worker) run() error {
	if w.handle == nil {
		return fmt.Errorf("%w: the handler is nil", controller.ErrInvalidRequest)
	}
	if err := w.queue.check(); err != nil {
		return err
	}
	if err := w.setUp(); err != nil {
		return err
	}
	w.maxDecompressed = settings.ForBroker(w.broker.cfg.Settings).MaxDecompressedBytes
	w.slots = make(chan struct{}, cmp.Or(w.queue.Concurrency, defaultConcurrency))
	w.freeSlots(cap(w.slots))

	member := joinQueue(w)
	defer member.leave()
	select {
	case <-member.joined:
		w.runSources()
		w.lateAcks.Wait()
	case <-w.ctx.Done():
	}
	return nil
}

// runSources starts a source for each broker that comes to lead a partition, and waits for them all.
func (w *worker) runSources() {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(w.keepDeadLetterTopic)
	running.Go(func() { w.waits.watchCluster(w.broker, []string{w.queue.Topic}, w.ensureStateTopic) })
	started := map[brokerkit.BrokerID]bool{brokerkit.NoBroker: true}
	for {
		changed := w.broker.node.Changed()
		topic, exists := w.broker.node.Metadata().TopicByID(w.topicID)
		if !exists {
			w.fail(fmt.Errorf("%w: it was deleted", controller.ErrUnknownTopic))
			return
		}
		for _, p := range topic.Partitions {
			if !started[p.Leader] {
				started[p.Leader] = true
				running.Go(newJobSource(w, p.Leader).run)
			}
		}
		select {
		case <-changed:
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *worker) ensureStateTopic(ctx context.Context) error {
	_, err := w.broker.shares.EnsureTopic(ctx)
	return err
}

// fail stops the worker, unless it is stopping already.
func (w *worker) fail(err error) {
	w.stop(fmt.Errorf("broker: work on %q as group %q: %w", w.queue.Topic, w.queue.Group, err))
}

// takeSlots takes all that are free, and returns how many.
func (w *worker) takeSlots() (taken int) {
	for {
		select {
		case <-w.slots:
			taken++
		default:
			return taken
		}
	}
}

func (w *worker) freeSlots(n int) {
	for range n {
		w.slots <- struct{}{}
	}
}

func (w *worker) groupSettings() settings.Group {
	return settings.ForGroup(w.broker.node.Metadata().GroupSettings(w.queue.Group), w.broker.cfg.Settings)
}

func (w *worker) warn(msg string, attrs ...any) {
	w.events.Log(slog.LevelWarn, msg, "", append([]any{"group", w.queue.Group, "topic", w.queue.Topic}, attrs...)...)
}
