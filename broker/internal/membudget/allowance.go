package membudget

import (
	"fmt"
	"time"
)

// An Allowance is the memory of one request, from its decoding to its response.
//
// The request's elements are paid for before it is decoded. If its response grows with what the
// broker holds, and not with the request, the handler pays for that before building it.
type Allowance struct {
	Claim
	spent, limit int64
	err          error
}

// NewAllowance returns an empty allowance on the account, which may spend limit bytes in all.
func (a *Account) NewAllowance(limit int64) Allowance {
	return Allowance{Claim: a.NewClaim(), limit: limit}
}

// SetLimit changes how much the request may spend in all.
func (m *Allowance) SetLimit(limit int64) { m.limit = limit }

// Err returns why a Spend failed, if one did. The request then cannot be answered, and its
// connection is closed.
func (m *Allowance) Err() error { return m.err }

// Spend waits for n more bytes. If it returns false, the handler must return at once.
func (m *Allowance) Spend(n int64) bool {
	if m.err == nil && m.spent+n > m.limit {
		m.err = fmt.Errorf("the request and its response need more than request.max.memory.bytes, which is %d", m.limit)
	}
	if m.err == nil {
		m.spent += n
		m.err = m.Grow(n, true)
	}
	return m.err == nil
}

// TrySpend is like Spend, but does not wait, and the request can go on if it fails.
func (m *Allowance) TrySpend(n int64) bool {
	if m.spent+n > m.limit || m.Grow(n, false) != nil {
		return false
	}
	m.spent += n
	return true
}

// ReleaseDuring makes a call that waits for as long as other clients choose, such as a JoinGroup,
// and releases the request's memory if the call lasts for a [SweepInterval]. The callee must copy
// what it needs in that time, under a limit of its own. Afterwards the caller must use nothing
// that aliases the request's frame.
func ReleaseDuring[T any](m *Allowance, call func() (T, error)) (T, error) {
	if m.pooled+m.overLimit > 0 {
		released := make(chan struct{})
		timer := time.AfterFunc(SweepInterval, func() {
			m.ShrinkTo(0)
			close(released)
		})
		defer func() {
			if !timer.Stop() {
				<-released
			}
		}()
	}
	return call()
}

// SpendOnResult pays for a result whose cost is known only once it has been looked up. If it has to
// wait for memory, it drops the result meanwhile, and looks it up again.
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
