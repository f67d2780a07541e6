package wiring

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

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
	slowBatch = 50 * time.Millisecond
	// callTimeout bounds a round trip. With slowBatch it bounds a lane's requests in flight, to 100 for each sender.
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
	errMalformed   = errors.New("wiring: a malformed message between brokers")
)

// A batcher sends calls whose outcomes have type O.
type batcher[O any] struct {
	transport      Transport
	sendersPerLane int
	ctx            context.Context // ends at close
	cancel         context.CancelFunc
	running        sync.WaitGroup
	// gathers lets other goroutines run before each batch is taken. Callers that call in a loop then come
	// back in time for it. Otherwise the first to return would go alone, and the rest would wait for it.
	gathers bool

	mu sync.Mutex
	// lanes has those that have a sender.
	lanes map[laneKey]*lane[O]
}

type laneKey struct {
	addr string
	kind callKind
}

type lane[O any] struct {
	// queue needs no bound of its own: each call has a goroutine that waits for it.
	queue   []*call[O]
	senders int
}

// A call is one item of a request, such as an enrollment.
type call[O any] struct {
	ctx     context.Context
	encoded []byte
	// read takes the call's outcome from a reply, or returns false if that is malformed.
	read func(*kbin.Reader) (O, bool)

	// done is closed once outcome or err is set.
	done    chan struct{}
	outcome O
	err     error
}

func newBatcher[O any](transport Transport, sendersPerLane int) *batcher[O] {
	b := &batcher[O]{transport: transport, sendersPerLane: sendersPerLane, lanes: map[laneKey]*lane[O]{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// close fails every call, and returns once the transport is no longer in use.
func (b *batcher[O]) close() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.running.Wait()
}

// start queues a call. It does not wait.
func (b *batcher[O]) start(ctx context.Context, addr string, kind callKind, encoded []byte, read func(*kbin.Reader) (O, bool)) *call[O] {
	c := &call[O]{ctx: ctx, encoded: encoded, read: read, done: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.transport == nil:
		c.fail(errNoTransport)
	case b.ctx.Err() != nil:
		c.fail(errClosed)
	default:
		b.enqueueLocked(laneKey{addr, kind}, c)
	}
	return c
}

func (b *batcher[O]) enqueueLocked(key laneKey, c *call[O]) {
	l := b.lanes[key]
	if l == nil {
		l = &lane[O]{}
		b.lanes[key] = l
	}
	l.queue = append(l.queue, c)
	if l.senders < b.sendersPerLane {
		l.senders++
		b.running.Go(func() { b.send(key) })
	}
}

// wait returns the call's outcome, or why there is none. The call may then still take effect.
func (c *call[O]) wait() (O, error) {
	select {
	case <-c.done:
	case <-c.ctx.Done():
	}
	select {
	case <-c.done: // it may have come while the caller was waiting for another
		return c.outcome, c.err
	default:
		var none O
		return none, c.ctx.Err()
	}
}

func (c *call[O]) fail(err error) {
	c.err = err
	close(c.done)
}

// send is one of a lane's senders. It ends when the queue is empty, or when it has been replaced.
func (b *batcher[O]) send(key laneKey) {
	for {
		if b.gathers {
			runtime.Gosched()
		}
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
func (b *batcher[O]) takeBatch(key laneKey) (batch []*call[O]) {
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
func (b *batcher[O]) roundTrip(key laneKey, batch []*call[O]) {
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
		outcome, ok := c.read(&reply)
		if err == nil && !ok {
			err = errMalformed
		}
		if err != nil {
			c.fail(err)
			continue
		}
		c.outcome = outcome
		close(c.done)
	}
}

// A request is a batch of calls of one kind: version i8 | kind i8 | count i32 | the calls.
const wireVersion = 1

// A callKind tells the calls of one handler apart.
type callKind int8

func appendRequestHeader(dst []byte, kind callKind, count int) []byte {
	return kbin.AppendArrayLen(append(dst, wireVersion, byte(kind)), count)
}

// readRequestHeader refuses a request unless its kind is from zero to lastKind.
func readRequestHeader(r *kbin.Reader, lastKind callKind) (kind callKind, count int, err error) {
	version, kind, count := r.Int8(), callKind(r.Int8()), int(r.ArrayLen())
	switch {
	case !r.Ok() || count < 0 || count > maxBatchCalls:
		return 0, 0, errMalformed
	case version != wireVersion || kind < 0 || kind > lastKind:
		return 0, 0, fmt.Errorf("wiring: a message between brokers has version %d and kind %d, which this release does not know", version, kind)
	}
	return kind, count, nil
}

func readCalls[T any](r *kbin.Reader, count int, read func(*kbin.Reader) T) ([]T, error) {
	calls := make([]T, count)
	for i := range calls {
		calls[i] = read(r)
	}
	if !r.Ok() || len(r.Src) > 0 {
		return nil, errMalformed
	}
	return calls, nil
}
