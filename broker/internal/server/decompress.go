package server

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// A decompressionTier bounds the memory of decompression: it admits so many batches at once, each of
// which may expand to maxBytes. A batch does not say how far it expands, so it tries the tiers from
// the smallest up. Batches that expand hugely then queue for the last, and delay no ordinary one.
type decompressionTier struct {
	maxBytes int
	slots    chan struct{}
}

const (
	firstTierBytes  = 2 << 20
	middleTierBytes = 16 << 20
)

func newDecompressionTiers(maxDecompressed int) (tiers []decompressionTier) {
	cores := runtime.GOMAXPROCS(0)
	for _, tier := range []struct{ bytes, slots int }{{firstTierBytes, max(8, 2*cores)}, {middleTierBytes, max(1, cores/2)}, {maxDecompressed, 1}} {
		tiers = append(tiers, decompressionTier{min(tier.bytes, maxDecompressed), make(chan struct{}, tier.slots)})
		if tier.bytes >= maxDecompressed {
			break
		}
	}
	return tiers
}

// acquire waits for a slot, for an account that has begun work. While it waits, the connection
// counts as stalled and may be evicted, which ends the wait.
func (tier decompressionTier) acquire(a *membudget.Account) error {
	select {
	case tier.slots <- struct{}{}:
		return nil
	default:
	}
	a.EndWork()
	defer a.BeginWork()
	select {
	case tier.slots <- struct{}{}:
		return nil
	case <-a.Context().Done():
		return a.Context().Err()
	}
}

func (tier decompressionTier) release() { <-tier.slots }

// maxExpansionBytes is how much one request's batches may use of the tiers after the first. Its
// remaining compressed batches must then be sent again.
const maxExpansionBytes = 256 << 20

var errExpansionLimit = fmt.Errorf("the request's earlier batches expand to %d MiB", maxExpansionBytes>>20)

// append is [replica.Partition.Append] within the limits of the decompression tiers.
func (p *delayedProduce) append(s *Server, a *membudget.Account, to *replica.Partition, batch []byte, opts replica.AppendOptions) (pending replica.Pending, err error) {
	if len(batch) < record.HeaderSize || record.Batch(batch).Codec() == record.None {
		return to.Append(batch, opts)
	}
	if p.expanded >= maxExpansionBytes {
		return pending, p.askToRetry(errExpansionLimit)
	}
	header := [record.HeaderSize]byte(batch)
	for i, tier := range s.decompressionTiers {
		if i > 0 {
			p.expanded += int64(tier.maxBytes)
			copy(batch, header[:]) // which the last try may have changed
		}
		pending, err = p.appendInTier(tier, a, to, batch, opts)
		if !errors.Is(err, record.ErrTooLarge) || len(batch) > s.maxMessageBytes(to.Status().Topic) {
			break
		}
	}
	return pending, err
}

func (p *delayedProduce) appendInTier(tier decompressionTier, a *membudget.Account, to *replica.Partition, batch []byte, opts replica.AppendOptions) (replica.Pending, error) {
	if tier.maxBytes > middleTierBytes {
		// The largest tier also claims its memory from the budget, so that its peak does not add to
		// that of the largest requests.
		room := a.NewClaim()
		if err := room.Grow(int64(tier.maxBytes), true); err != nil {
			return replica.Pending{}, p.askToRetry(err)
		}
		defer room.ShrinkTo(0)
	}
	if err := tier.acquire(a); err != nil {
		return replica.Pending{}, p.askToRetry(err)
	}
	defer tier.release()
	opts.MaxDecompressedBytes = tier.maxBytes
	return to.Append(batch, opts)
}

// searchByTime runs a search that may decompress a stored batch of any size.
func (s *Server) searchByTime(a *membudget.Account, search func() (replica.Position, error)) (replica.Position, error) {
	largest := s.decompressionTiers[len(s.decompressionTiers)-1]
	if err := largest.acquire(a); err != nil {
		return offsetNotFound, err
	}
	defer largest.release()
	return search()
}
