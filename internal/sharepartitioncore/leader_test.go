package sharepartitioncore

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

var defaults = Options{LockDuration: 30 * time.Second, DeliveryLimit: 5, MaxInFlight: 2000, Renew: true}

// leader drives a partition over a log that is a list of batches.
type leader struct {
	*Partition
	t   *testing.T
	log []Batch
	now time.Time
}

func newLeader(t *testing.T, opts Options, log []Batch) *leader {
	now := time.Unix(1000, 0)
	return &leader{Partition: New(now, opts, sharestatecore.State{}, Log{}), t: t, log: log, now: now}
}

// batches returns a log of n batches with the same number of records.
func batches(n int, records int64) (log []Batch) {
	for i := range int64(n) {
		log = append(log, Batch{First: i * records, Last: (i+1)*records - 1, Records: records})
	}
	return log
}

// reserve runs an acquisition to the end of a log.
func reserve(p *Partition, log []Batch, req Request) *Acquisition {
	a := p.Begin(req)
	for {
		wanted, ok := a.Next()
		var read []Batch
		for _, b := range log {
			if ok && b.Last >= wanted.From && (b.First < wanted.To || read == nil) {
				read = append(read, b)
			}
		}
		if read != nil {
			a.Offer(wanted.From, read)
		} else if !a.Rewind() {
			return a
		}
	}
}

// flush stores the write that is due, and returns it.
func (l *leader) flush() Write {
	l.t.Helper()
	w, due := l.TakeWrite()
	if due {
		l.WriteStored(w.ID)
	}
	require.NoError(l.t, l.Check())
	return w
}

// fetch returns what a member is given, as "first-last×deliveries".
func (l *leader) fetch(member string, maxRecords int64) string {
	l.t.Helper()
	return l.fetchFor(Request{Member: member, MaxRecords: maxRecords})
}

func (l *leader) fetchFor(req Request) string {
	l.t.Helper()
	a := reserve(l.Partition, l.log, req)
	l.flush()
	require.True(l.t, a.Deliver(l.now))
	require.NoError(l.t, l.Check())
	var text []string
	for _, r := range a.Acquired() {
		text = append(text, fmt.Sprintf("%d-%d×%d", r.First, r.Last, r.Deliveries))
	}
	return strings.Join(text, " ")
}

func (l *leader) try(member string, first, last int64, types ...int8) (WriteID, error) {
	return l.Acknowledge(l.now, member, []Ack{{First: first, Last: last, Types: types}})
}

func (l *leader) ack(member string, first, last int64, types ...int8) {
	l.t.Helper()
	id, err := l.try(member, first, last, types...)
	require.NoError(l.t, err)
	l.flush()
	require.True(l.t, l.IsStored(id))
}

func (l *leader) wait(d time.Duration) {
	l.t.Helper()
	l.now = l.now.Add(d)
	l.Expire(l.now)
	require.NoError(l.t, l.Check())
}
