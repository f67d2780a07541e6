package server

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// A decompressionTier admits so many decompressions at once, each of so many bytes at most. A batch
// does not say how far it expands, so it tries the lanes in order of size. Bombs then
// queue for the last, and hold up no ordinary batch.
type decompressionTier struct {
	maxBytes int
	slots    chan struct{}
}

const firstTierBytes, middleTierBytes = 2 << 20, 16 << 20

func newDecompressionTiers(maxDecompressed int) (lanes []decompressionTier) {
	cores := runtime.GOMAXPROCS(0)
	for _, l := range []struct{ bytes, slots int }{{firstTierBytes, max(8, 2*cores)}, {middleTierBytes, max(1, cores/2)}, {maxDecompressed, 1}} {
		lanes = append(lanes, decompressionTier{min(l.bytes, maxDecompressed), make(chan struct{}, l.slots)})
		if l.bytes >= maxDecompressed {
			break
		}
	}
	return lanes
}

// acquire waits for a slot, on behalf of an account that is working. The wait is not work,
// since closing the connection ends it.
func (l decompressionTier) acquire(a *membudget.Account) error {
	select {
	case l.slots <- struct{}{}:
		return nil
	default:
	}
	a.EndWork()
	defer a.BeginWork()
	select {
	case l.slots <- struct{}{}:
		return nil
	case <-a.Context().Done():
		return a.Context().Err()
	}
}

func (l decompressionTier) release() { <-l.slots }

// maxExpansionBytes is how far one request's batches may expand past the first lane, before
// the rest of them must come again.
const maxExpansionBytes = 256 << 20

var errExpansionLimit = fmt.Errorf("the request's earlier batches expand to %d MiB", maxExpansionBytes>>20)

// append is [replica.Partition.Append] within the lanes.
func (p *delayedProduce) append(s *Server, a *membudget.Account, to *replica.Partition, batch []byte, opts replica.AppendOptions) (pending replica.Pending, err error) {
	if len(batch) < record.HeaderSize || record.Batch(batch).Codec() == record.None {
		return to.Append(batch, opts)
	}
	if p.expanded >= maxExpansionBytes {
		return pending, p.askToRetry(errExpansionLimit)
	}
	header := [record.HeaderSize]byte(batch)
	for i, l := range s.decompressionTiers {
		if i > 0 {
			p.expanded += int64(l.maxBytes)
			copy(batch, header[:]) // which the last try may have changed
		}
		if pending, err = p.appendInTier(l, a, to, batch, opts); !errors.Is(err, record.ErrTooLarge) || len(batch) > s.maxMessageBytes(to.Status().Topic) {
			break
		}
	}
	return pending, err
}

func (p *delayedProduce) appendInTier(l decompressionTier, a *membudget.Account, to *replica.Partition, batch []byte, opts replica.AppendOptions) (replica.Pending, error) {
	if l.maxBytes > middleTierBytes {
		// It takes its turn with the largest requests, so that the two peaks do not add up.
		room := a.NewClaim()
		if err := room.Grow(int64(l.maxBytes), true); err != nil {
			return replica.Pending{}, p.askToRetry(err)
		}
		defer room.ShrinkTo(0)
	}
	if err := l.acquire(a); err != nil {
		return replica.Pending{}, p.askToRetry(err)
	}
	defer l.release()
	opts.MaxDecompressedBytes = l.maxBytes
	return to.Append(batch, opts)
}

// searchByTime runs a search that may decompress a stored batch of any size.
func (s *Server) searchByTime(a *membudget.Account, search func() (replica.Position, error)) (replica.Position, error) {
	widest := s.decompressionTiers[len(s.decompressionTiers)-1]
	if err := widest.acquire(a); err != nil {
		return offsetNotFound, err
	}
	defer widest.release()
	return search()
}
