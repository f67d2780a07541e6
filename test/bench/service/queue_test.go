package service

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

const (
	jobBytes = 100
	// submitters each queue one job at a time, and wait until it is stored, as a service's requests would.
	submitters = 64
	// jetStreamPrefetch is the default of its client. Work fetches no job ahead.
	jetStreamPrefetch = 500
)

// A workQueue is an empty queue, with a worker on each copy of the service.
type workQueue struct {
	// submit returns once the job is stored.
	submit func(ctx context.Context, through int, job []byte) error
	// drained reports whether the queue knows that so many jobs are done.
	drained func(ctx context.Context, jobs int) bool
	close   func()
}

// openQueue makes a queue of a new name, whose workers pass each job to handle.
type openQueue func(b *testing.B, name string, handle func(job []byte)) workQueue

// brokerkitQueue has default settings, and so one partition.
func brokerkitQueue(brokers []*broker.Broker) openQueue {
	return func(b *testing.B, name string, handle func([]byte)) workQueue {
		ctx, cancel := context.WithCancel(b.Context())
		var workers errgroup.Group
		accepted := func() (n int64) {
			for _, each := range brokers {
				n += each.Stats().Deliveries.Accepted
			}
			return n
		}
		before := accepted()
		for _, each := range brokers {
			workers.Go(func() error {
				q := broker.Queue{Group: name, Topic: name, MaxAttempts: 5, Backoff: time.Second, DeadLetter: name + ".dead"}
				return each.Work(ctx, q, func(_ context.Context, m broker.Message) error {
					handle(m.Value)
					return nil
				})
			})
		}
		return workQueue{
			submit: func(ctx context.Context, through int, job []byte) error {
				_, err := brokers[through].Produce(ctx, name, broker.Record{Value: job})
				return err
			},
			drained: func(_ context.Context, jobs int) bool { return accepted()-before == int64(jobs) },
			close: func() {
				cancel()
				require.ErrorIs(b, workers.Wait(), context.Canceled)
			},
		}
	}
}

// jetStreamQueue is a stream with the work-queue policy. Its workers fetch ahead, and do not wait for their
// acknowledgements.
func jetStreamQueue(clients []jetstream.JetStream) openQueue {
	return func(b *testing.B, name string, handle func([]byte)) workQueue {
		untilPlaced(b, func(ctx context.Context) error {
			_, err := clients[0].CreateStream(ctx, jetstream.StreamConfig{
				Name: name, Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage, Replicas: len(clients),
			})
			return err
		})
		var consumer jetstream.Consumer
		var workers []jetstream.ConsumeContext
		for _, js := range clients {
			untilPlaced(b, func(ctx context.Context) (err error) {
				consumer, err = js.CreateOrUpdateConsumer(ctx, name, jetstream.ConsumerConfig{Durable: name, MaxDeliver: 5, MaxAckPending: -1})
				return err
			})
			worker, err := consumer.Consume(func(m jetstream.Msg) {
				handle(m.Data())
				_ = m.Ack() // one that fails keeps the queue from draining
			}, jetstream.PullMaxMessages(jetStreamPrefetch))
			require.NoError(b, err)
			workers = append(workers, worker)
		}
		return workQueue{
			submit: func(ctx context.Context, through int, job []byte) error {
				_, err := clients[through].Publish(ctx, name, job)
				return err
			},
			drained: func(ctx context.Context, jobs int) bool {
				info, err := consumer.Info(ctx)
				return err == nil && info.AckFloor.Stream == uint64(jobs)
			},
			close: func() {
				for _, worker := range workers {
					worker.Stop()
				}
				require.NoError(b, clients[0].DeleteStream(b.Context(), name))
			},
		}
	}
}

// passJobs times jobs until the queue knows that all are done. With a backlog, they are all submitted
// before the timing begins, while the handlers are held up by a job each.
func passJobs(open openQueue, copies, jobs int, backlog bool) measure.Contender {
	return func(b *testing.B) measure.Sample {
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		defer cancel()
		var distinct atomic.Int64
		handled := make([]atomic.Bool, 1+jobs)
		working, released, allHandled := make(chan struct{}), make(chan struct{}), make(chan struct{})
		markWorking, release := sync.OnceFunc(func() { close(working) }), sync.OnceFunc(func() { close(released) })
		q := open(b, fmt.Sprint("jobs", queuesOpened.Add(1)), func(job []byte) {
			markWorking()
			<-released
			if !handled[binary.BigEndian.Uint64(job)].Swap(true) && distinct.Add(1) == int64(len(handled)) {
				close(allHandled)
			}
		})
		defer q.close()
		defer release()
		// The first job is not timed, since it waits for the workers to start.
		require.NoError(b, submitJobs(ctx, q, copies, 0, 0))
		awaitClosed(ctx, b, working)

		if backlog {
			require.NoError(b, submitJobs(ctx, q, copies, 1, jobs))
		}
		began := time.Now()
		release()
		if !backlog {
			require.NoError(b, submitJobs(ctx, q, copies, 1, jobs))
		}
		awaitClosed(ctx, b, allHandled)
		for !q.drained(ctx, len(handled)) {
			require.NoError(b, ctx.Err())
			time.Sleep(time.Millisecond)
		}
		return measure.Sample{"jobs/s": float64(jobs) / time.Since(began).Seconds()}
	}
}

var queuesOpened atomic.Int64

// submitJobs submits those with the numbers from first to last, through each copy in turn.
func submitJobs(ctx context.Context, q workQueue, copies, first, last int) error {
	var submitting errgroup.Group
	for i := range submitters {
		submitting.Go(func() (err error) {
			for number := first + i; number <= last && err == nil; number += submitters {
				job := make([]byte, jobBytes)
				binary.BigEndian.PutUint64(job, uint64(number))
				err = q.submit(ctx, number%copies, job)
			}
			return err
		})
	}
	return submitting.Wait()
}

func awaitClosed(ctx context.Context, b *testing.B, ch <-chan struct{}) {
	select {
	case <-ch:
	case <-ctx.Done():
		b.Fatal("jobs are missing")
	}
}

func BenchmarkQueue(b *testing.B) {
	jobs := sized(10_000, 200)
	for _, c := range copyCounts {
		b.Run(fmt.Sprint("copies=", c.copies), func(b *testing.B) {
			ours, theirs := brokerkitQueue(startBrokers(b, c.copies)), jetStreamQueue(startJetStream(b, c.copies))
			for _, load := range []struct {
				work    string
				backlog bool
			}{{"Queue jobs and work on them, 64 submitters", false}, {"Work off a backlog of jobs", true}} {
				b.Run(fmt.Sprint("backlog=", load.backlog), func(b *testing.B) {
					measure.Compare(b, load.work+", "+c.name, measure.Contenders{
						measure.Ours: passJobs(ours, c.copies, jobs, load.backlog), "NATS": passJobs(theirs, c.copies, jobs, load.backlog),
					}, measure.Metric{Unit: "jobs/s", Target: 3})
				})
			}
		})
	}
}
