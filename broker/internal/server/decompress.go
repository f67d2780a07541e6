package server

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// A lane admits so many decompressions at once, each of so many bytes at most. A batch
// does not say how far it expands, so it tries the lanes in order of size. Bombs then
// queue for the last, and hold up no ordinary batch.
type lane struct {
	bytes int
	slots chan struct{}
}

const firstLaneBytes, middleLaneBytes = 2 << 20, 16 << 20

func newLanes(maxDecompressed int) (lanes []lane) {
	cores := runtime.GOMAXPROCS(0)
	for _, l := range []struct{ bytes, slots int }{{firstLaneBytes, max(8, 2*cores)}, {middleLaneBytes, max(1, cores/2)}, {maxDecompressed, 1}} {
		lanes = append(lanes, lane{min(l.bytes, maxDecompressed), make(chan struct{}, l.slots)})
		if l.bytes >= maxDecompressed {
			break
		}
	}
	return lanes
}

// enter waits for a slot, on behalf of an account that is working. The wait is not work,
// since closing the connection ends it.
func (l lane) enter(a *account) error {
	select {
	case l.slots <- struct{}{}:
		return nil
	default:
	}
	a.rest()
	defer a.work()
	select {
	case l.slots <- struct{}{}:
		return nil
	case <-a.ctx.Done():
		return a.ctx.Err()
	}
}

func (l lane) leave() { <-l.slots }

// expansionBytes is how far one request's batches may expand past the first lane, before
// the rest of them must come again.
const expansionBytes = 256 << 20

var errExpandedEnough = fmt.Errorf("the request's earlier batches expand to %d MiB", expansionBytes>>20)

// postpone returns the refusal of a batch that is to come again.
func (p *production) postpone(cause error) error {
	p.putOff = cause
	return refuse(kerr.RequestTimedOut, "%v; send this batch again", cause)
}

// append is [replica.Partition.Append] within the lanes.
func (p *production) append(s *Server, a *account, to *replica.Partition, batch []byte, opts replica.AppendOptions) (pending replica.Pending, err error) {
	if len(batch) < record.HeaderSize || record.Batch(batch).Codec() == record.None {
		return to.Append(batch, opts)
	}
	if p.expanded >= expansionBytes {
		return pending, p.postpone(errExpandedEnough)
	}
	header := [record.HeaderSize]byte(batch)
	for i, l := range s.lanes {
		if i > 0 {
			p.expanded += int64(l.bytes)
			copy(batch, header[:]) // which the last try may have changed
		}
		if pending, err = p.appendIn(l, a, to, batch, opts); !errors.Is(err, record.ErrTooLarge) || len(batch) > s.maxMessageBytes(to.Status().Topic) {
			break
		}
	}
	return pending, err
}

func (p *production) appendIn(l lane, a *account, to *replica.Partition, batch []byte, opts replica.AppendOptions) (replica.Pending, error) {
	if l.bytes > middleLaneBytes {
		// It takes its turn with the largest requests, so that the two peaks do not add up.
		room := claim{account: a}
		if err := room.grow(int64(l.bytes), true); err != nil {
			return replica.Pending{}, p.postpone(err)
		}
		defer room.shrink(0)
	}
	if err := l.enter(a); err != nil {
		return replica.Pending{}, p.postpone(err)
	}
	defer l.leave()
	opts.MaxDecompressedBytes = l.bytes
	return to.Append(batch, opts)
}

// searchByTime runs a search that may decompress a stored batch of any size.
func (s *Server) searchByTime(a *account, search func() (replica.Position, error)) (replica.Position, error) {
	widest := s.lanes[len(s.lanes)-1]
	if err := widest.enter(a); err != nil {
		return noPosition, err
	}
	defer widest.leave()
	return search()
}
