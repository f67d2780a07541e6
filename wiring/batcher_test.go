package wiring

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit/coordinator/txn"
)

// heldTransport reports the number of calls in each request, and answers once release is closed. A
// call is one byte, and fails if that is not zero.
type heldTransport struct {
	sizes   chan int
	release chan struct{}
}

func (h heldTransport) RoundTrip(ctx context.Context, _ string, req []byte) (reply []byte, err error) {
	r := kbin.Reader{Src: req[2:]}
	h.sizes <- int(r.ArrayLen())
	select {
	case <-h.release:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for _, call := range r.Src {
		reply = appendOutcome(reply, []error{map[byte]error{1: txn.ErrFenced}[call]})
	}
	return reply, nil
}

func withBatcher(t *testing.T, test func(*testing.T, *Transactions, heldTransport)) {
	synctest.Test(t, func(t *testing.T) {
		held := heldTransport{make(chan int, 100), make(chan struct{})}
		b := &Transactions{calls: newBatcher[[]error](held, transactionSenders)}
		defer b.calls.close()
		for range transactionSenders { // each leaves at once, and occupies a sender
			b.startCall(t.Context(), "there", enrollCall, []byte{0}, 1)
			require.Equal(t, 1, <-held.sizes)
		}
		test(t, b, held)
	})
}

func TestCallsThatQueueShareARequest(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *Transactions, held heldTransport) {
		givenUp, cancel := context.WithCancel(t.Context())
		b.startCall(givenUp, "there", enrollCall, []byte{0}, 1)
		cancel()
		var calls []func() []error
		for i := range 100 {
			calls = append(calls, b.startCall(t.Context(), "there", enrollCall, []byte{byte(i % 2)}, 1))
		}
		close(held.release)
		require.Equal(t, 100, <-held.sizes)
		for i, c := range calls {
			require.ErrorIs(t, c()[0], []error{nil, txn.ErrFenced}[i%2])
		}
		synctest.Wait()
		require.Empty(t, b.calls.lanes)
	})
}

func TestASlowRequestHoldsUpNoOtherLaneAndItsOwnOnlyBriefly(t *testing.T) {
	withBatcher(t, func(t *testing.T, b *Transactions, held heldTransport) {
		queued := b.startCall(t.Context(), "there", enrollCall, []byte{0}, 1)
		b.startCall(t.Context(), "there", markersCall, []byte{0}, 1)
		b.startCall(t.Context(), "elsewhere", enrollCall, []byte{0}, 1)
		synctest.Wait()
		require.Len(t, held.sizes, 2)
		time.Sleep(slowBatch)
		synctest.Wait()
		require.Len(t, held.sizes, 3)

		b.calls.close()
		require.ErrorIs(t, queued()[0], txn.ErrUnavailable)
		require.ErrorIs(t, b.startCall(t.Context(), "there", enrollCall, []byte{0}, 1)()[0], errClosed)
	})
}
