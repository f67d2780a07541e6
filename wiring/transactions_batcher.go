package wiring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// Batching calls to other brokers
//
// Goal: a lone call leaves at once, and a thousand calls do not take a thousand round trips.
//
// Calls of one kind to one broker form a lane, which has a few senders. A call that finds them all
// busy is queued, and the next sender to finish takes the whole queue as one request. The kinds have
// separate lanes, because an enrollment may be waiting for markers.
//
// A reply waits for its slowest call, such as a marker for a partition whose follower has stalled. So
// that this does not hold up the lane, a sender that has waited for slowBatch is replaced.
const (
	sendersPerLane = 2
	slowBatch      = 50 * time.Millisecond
	// callTimeout bounds a round trip. With slowBatch it bounds a lane's requests in flight, to 200.
	callTimeout = 5 * time.Second
	// handleTimeout is shorter, so that one call's timeout does not lose the outcomes of the others.
	handleTimeout = 4 * time.Second
	// A batch stops growing at either of these.
	maxBatchCalls = 1024
	maxBatchBytes = 256 << 10
)

var (
	errNoTransport = errors.New("no transport to other brokers is configured")
	errClosed      = errors.New("closed")
)

type batcher struct {
	transport Transport
	ctx       context.Context // ends at close
	cancel    context.CancelFunc
	running   sync.WaitGroup

	mu sync.Mutex
	// lanes has those that have a sender.
	lanes map[laneKey]*lane
}

type laneKey struct {
	addr string
	kind callKind
}

type lane struct {
	// queue needs no bound of its own: each call has a goroutine that waits for it.
	queue   []*call
	senders int
}

// A call is one enrollment, or one transaction's markers for one broker.
type call struct {
	ctx     context.Context
	encoded []byte
	// count is how many errors its outcome has.
	count   int
	outcome chan []error
}

func newBatcher(transport Transport) *batcher {
	b := &batcher{transport: transport, lanes: map[laneKey]*lane{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// close fails every call, and returns once the transport is no longer in use.
func (b *batcher) close() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.running.Wait()
}

// start queues a call whose outcome has count errors. It does not wait.
func (b *batcher) start(ctx context.Context, addr string, kind callKind, encoded []byte, count int) *call {
	c := &call{ctx: ctx, encoded: encoded, count: count, outcome: make(chan []error, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.transport == nil:
		c.outcome <- c.unavailable(errNoTransport)
	case b.ctx.Err() != nil:
		c.outcome <- c.unavailable(errClosed)
	case kind == enrollCall && len(encoded) > maxCallBytes:
		c.outcome <- []error{fmt.Errorf("%w: the names of the partitions take %d bytes", txn.ErrLimit, len(encoded))}
	default:
		b.enqueueLocked(laneKey{addr, kind}, c)
	}
	return c
}

func (b *batcher) enqueueLocked(key laneKey, c *call) {
	l := b.lanes[key]
	if l == nil {
		l = &lane{}
		b.lanes[key] = l
	}
	l.queue = append(l.queue, c)
	if l.senders < sendersPerLane {
		l.senders++
		b.running.Go(func() { b.send(key) })
	}
}

// wait returns the call's outcome. If there is none, every error is [txn.ErrUnavailable].
func (c *call) wait() []error {
	select {
	case errs := <-c.outcome:
		return errs
	case <-c.ctx.Done():
	}
	select {
	case errs := <-c.outcome: // it came while the caller was waiting for another
		return errs
	default:
		return c.unavailable(c.ctx.Err())
	}
}

func (c *call) unavailable(cause error) []error {
	return slices.Repeat([]error{fmt.Errorf("%w: %w", txn.ErrUnavailable, cause)}, c.count)
}

// send is one of a lane's senders. It ends when the queue is empty, or when it has been replaced.
func (b *batcher) send(key laneKey) {
	for {
		batch := b.takeBatch(key)
		if batch == nil {
			return
		}
		b.running.Add(1) // for the replacement
		replace := time.AfterFunc(slowBatch, func() {
			defer b.running.Done()
			b.send(key)
		})
		b.roundTrip(key, batch)
		if !replace.Stop() {
			return
		}
		b.running.Done()
	}
}

// takeBatch returns the next calls of a lane. If there are none, its caller is no longer a sender.
func (b *batcher) takeBatch(key laneKey) (batch []*call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.lanes[key]
	for size := 0; len(l.queue) > 0 && len(batch) < maxBatchCalls && size < maxBatchBytes; {
		c := l.queue[0]
		l.queue[0] = nil
		l.queue = l.queue[1:]
		if c.ctx.Err() == nil { // a marker that was given up must not arrive after its repeat
			batch = append(batch, c)
			size += len(c.encoded)
		}
	}
	if batch == nil {
		l.senders--
	}
	if l.senders == 0 {
		delete(b.lanes, key)
	}
	return batch
}

// roundTrip sends a batch, and gives each call its outcome.
func (b *batcher) roundTrip(key laneKey, batch []*call) {
	req := appendRequestHeader(nil, key.kind, len(batch))
	for _, c := range batch {
		req = append(req, c.encoded...)
	}
	ctx, cancel := context.WithTimeout(b.ctx, callTimeout)
	defer cancel()
	var reply kbin.Reader
	err := guard.Call("Transport.RoundTrip", func() (err error) {
		reply.Src, err = b.transport.RoundTrip(ctx, key.addr, req)
		return err
	})
	for _, c := range batch {
		errs, ok := readOutcome(&reply, c.count)
		if err == nil && !ok {
			err = errMalformed
		}
		if err != nil {
			errs = c.unavailable(err)
		}
		c.outcome <- errs
	}
}
