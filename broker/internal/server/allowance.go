package server

import (
	"fmt"
	"time"
)

// An Allowance is the memory of one request, from its decoding to its response.
//
// The request's elements are paid for before it is decoded. A handler whose response grows
// with what the broker holds, and not with the request, pays for that before building it.
type Allowance struct {
	Claim
	spent, limit int64
	// err is why the request cannot be answered, which closes its connection.
	err error
}

// Spend waits for n more bytes. If it returns false, the handler must return at once.
func (m *Allowance) Spend(n int64) bool {
	if m.err == nil && m.spent+n > m.limit {
		m.err = fmt.Errorf("the request and its response need more than request.max.memory.bytes, which is %d", m.limit)
	}
	if m.err == nil {
		m.spent, m.err = m.spent+n, m.Grow(n, true)
	}
	return m.err == nil
}

// TrySpend is spend that does not wait, and whose failure leaves the request to go on.
func (m *Allowance) TrySpend(n int64) bool {
	if m.spent+n > m.limit || m.Grow(n, false) != nil {
		return false
	}
	m.spent += n
	return true
}

// ReleaseDuring makes a call that waits for as long as other clients choose, in a part that copies
// what it needs and has a limit of its own. The request's memory is given back once that part
// has had time to do so, so the caller must use nothing afterwards that aliases the frame.
func ReleaseDuring[T any](m *Allowance, call func() (T, error)) (T, error) {
	if m.pooled+m.overLimit > 0 {
		given := make(chan struct{})
		timer := time.AfterFunc(SweepInterval, func() {
			m.ShrinkTo(0)
			close(given)
		})
		defer func() {
			if !timer.Stop() {
				<-given
			}
		}()
	}
	return call()
}

// SpendOnResult is spend for a result whose cost shows only once it has been looked up. It does
// not keep the result while it waits, but looks it up again.
func SpendOnResult[T any](m *Allowance, lookUp func() (T, error), cost func(T) int64) (result T, err error) {
	result, err = lookUp()
	n := cost(result)
	if m.TrySpend(n) {
		return result, err
	}
	if !m.Spend(n) {
		var none T
		return none, m.err
	}
	return lookUp()
}

// What a response takes to describe each of these, as structures and then encoded.
const (
	topicCost     = 256
	partitionCost = 256
	settingCost   = 192
	// sessionPartitionCost is for a partition that a fetch takes from its session.
	sessionPartitionCost = 384
	// entryCost is for a group, a member, an offset, a rule or a rejected record.
	entryCost = 320
)

// textCost is for text that the broker holds already, and copies into a growing response.
func textCost(bytes int) int64 { return 2 * int64(bytes) }
