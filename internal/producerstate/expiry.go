package producerstate

import (
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// RetryWindow is the least time for which a producer is remembered after its last batch. It
// outlasts a client's retries, which by default end after two minutes in Java and five in librdkafka.
const RetryWindow = 10 * time.Minute

// Expire forgets the producers that were last active before a time, unless they have an open
// transaction.
func (t Table) Expire(before int64) {
	maps.DeleteFunc(t, func(_ int64, p *Producer) bool { return p.lastActive < before && !p.inTransaction() })
}

// StartsOver reports whether the producer id of h is known, and h has sequence 0 or an earlier epoch.
func (t Table) StartsOver(h record.Batch) bool {
	p := t[h.ProducerID()]
	return p != nil && (h.BaseSequence() == 0 || h.ProducerEpoch() < p.epoch)
}

// ForgetForeign forgets the batches below an offset that have the producer id of h, and the producer if it
// has no others. It spares an open transaction. A marker's offset is not remembered, so a producer
// that is known only by one is forgotten if h is not transactional, and so cannot be its batch.
func (t Table) ForgetForeign(h record.Batch, below int64) {
	p := t[h.ProducerID()]
	if p == nil || p.inTransaction() || len(p.recent) == 0 && h.Transactional() {
		return
	}
	p.recent = slices.DeleteFunc(p.recent, func(b Batch) bool { return b.LastOffset < below })
	if len(p.recent) == 0 {
		delete(t, h.ProducerID())
	}
}

// EvictAllBut forgets every producer but the n whose last batches are latest in the log. It spares
// any that has an open transaction, or whose last batch is dated within [RetryWindow] of now. The
// table must have at least n producers.
func (t Table) EvictAllBut(n int, now int64) {
	offsets := make([]int64, 0, len(t))
	for _, p := range t {
		offsets = append(offsets, p.last().LastOffset)
	}
	slices.Sort(offsets)
	keepFrom := offsets[len(offsets)-n]
	windowStart := now - RetryWindow.Milliseconds()
	maps.DeleteFunc(t, func(_ int64, p *Producer) bool {
		return p.last().LastOffset < keepFrom && p.last().Timestamp < windowStart && !p.inTransaction()
	})
}

// ExtendExpiryAfterLoad keeps producers that were read from disk for at least [RetryWindow] more,
// or for expiry if that is less. Only their records' times say when they last wrote, and those can
// be of any age.
func (t Table) ExtendExpiryAfterLoad(now int64, expiry time.Duration) {
	earliest := now - max(expiry-RetryWindow, 0).Milliseconds()
	for _, p := range t {
		p.lastActive = max(p.lastActive, earliest)
	}
}
