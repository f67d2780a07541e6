package sharepartitioncore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

func withBackoff(backoff, maxBackoff time.Duration) Options {
	opts := defaults
	opts.DeliveryLimit = NoDeliveryLimit
	opts.Backoff = backoff
	opts.MaxBackoff = maxBackoff
	return opts
}

func TestABackoffDoublesUpToItsLimit(t *testing.T) {
	l := newLeader(t, withBackoff(time.Second, 3*time.Second), batches(1, 1))
	require.NotEmpty(t, l.fetch("a", 1))
	for _, wait := range []time.Duration{time.Second, 2 * time.Second, 3 * time.Second, 3 * time.Second} {
		l.ack("a", 0, 0, Release)
		l.wait(wait)
		require.Empty(t, l.fetch("a", 1))
		require.False(t, l.Idle())
		l.wait(wait / backoffSteps)
		require.NotEmpty(t, l.fetch("a", 1))
	}
}

func TestRetriesTakeTurnsWithNewRecordsAndWithEachOther(t *testing.T) {
	l := newLeader(t, withBackoff(time.Millisecond, time.Millisecond), batches(4, 1))
	var order []int64
	for range 12 {
		a := reserve(l.Partition, l.log, Request{Member: "a", MaxRecords: 1, Strict: true})
		l.flush()
		require.True(t, a.Deliver(l.now))
		offset := a.Acquired()[0].First
		order = append(order, offset)
		l.ack("a", offset, offset, Release)
		l.wait(time.Second)
	}
	require.Equal(t, []int64{0, 0, 1, 0, 2, 1, 3, 0, 2, 1, 3, 0}, order)
}

func TestARefundOutranksTheDeliveryThatItTakesBack(t *testing.T) {
	opts := defaults
	opts.DeliveryLimit = 2
	l := newLeader(t, opts, batches(1, 1))
	var writes []Write
	fetch := func() {
		a := reserve(l.Partition, l.log, Request{Member: "a", MaxRecords: 1})
		writes = append(writes, l.flush())
		require.True(t, a.Deliver(l.now))
		writes = append(writes, l.flush())
	}
	refund := func() {
		_, err := l.Acknowledge(l.now, "a", []Ack{{Types: []int8{Release}, Refund: true}})
		require.NoError(t, err)
		writes = append(writes, l.flush())
	}
	fetch()
	refund()
	fetch()
	l.ack("a", 0, 0, Release)
	fetch()
	refund()
	var stored sharestatecore.State
	for i := range writes { // in the worst order
		stored = sharestatecore.Merge(stored, sharestatecore.WriteRequest{Ranges: writes[len(writes)-1-i].Ranges})
	}
	l.Partition = New(l.now, opts, stored, Log{SharedEnd: 1})
	require.Equal(t, "0-0×2", l.fetch("a", 1))
}

func TestWithNoLimitTheDeliveryCountStopsRising(t *testing.T) {
	l := newLeader(t, withBackoff(0, 0), batches(1, 1))
	l.Partition = New(l.now, l.opts, sharestatecore.State{Ranges: []sharestatecore.Range{{Deliveries: NoDeliveryLimit - 1}}}, Log{SharedEnd: 1})
	for range 2 {
		require.Equal(t, "0-0×32767", l.fetch("a", 1))
		l.ack("a", 0, 0, Release)
	}
}
