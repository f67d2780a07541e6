package server

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/quota"
)

const (
	// requestOverhead is the request time that is charged for the work that is not timed: reading
	// the request, a coordinator's part in it, and sending the response.
	requestOverhead = 50 * time.Microsecond
	// maxFetchThrottle bounds the pause that a consumer is asked for, so that its other requests to
	// this broker get through, and it soon notices a raised quota.
	maxFetchThrottle = 5 * time.Second
)

// A usage is what one request has used of its client's quotas. It is nil if none applies, and the
// methods that handlers call then do nothing. The top of conn_throttle.go explains throttling.
type usage struct {
	conn   *conn
	limits quota.Limits
	// worked is the request time that is yet to be charged, up to workingSince unless that is zero.
	worked       time.Duration
	workingSince time.Time
	// timeDelay is what the latest charge for request time led to.
	timeDelay time.Duration
	// until is when the client should send its next request.
	until time.Time
	// refusal is set for a Produce that was held for as long as it could be.
	refusal error
}

// startWork begins to count request time. Go cannot tell a goroutine's CPU time, so the clock is
// started and stopped around the stretches that do not wait.
func (u *usage) startWork() {
	if u != nil && u.limits.Time.IsSet() && u.workingSince.IsZero() {
		u.workingSince = time.Now()
	}
}

func (u *usage) stopWork() {
	if u != nil && !u.workingSince.IsZero() {
		u.worked += time.Since(u.workingSince)
		u.workingSince = time.Time{}
	}
}

// chargeWork stops the clock, and charges the request time so far.
func (u *usage) chargeWork() {
	if u == nil || !u.limits.Time.IsSet() {
		return
	}
	u.stopWork()
	now := time.Now()
	u.timeDelay = min(u.conn.server.quotas.Charge(now, &u.limits.Time, u.worked.Seconds()), maxTimeHold)
	u.worked = 0
	u.pauseUntil(now.Add(u.timeDelay))
}

// finish charges the last of the request time, once the request has been served.
func (u *usage) finish() {
	u.chargeWork()
	if u.timeDelay > 0 {
		u.conn.server.noteThrottle(&u.limits.Time, u.timeDelay)
	}
}

func (u *usage) pauseUntil(t time.Time) {
	if t.After(u.until) {
		u.until = t
	}
}

// askToPause has the response ask for a pause on account of a limit.
func (u *usage) askToPause(limit *quota.Limit, delay time.Duration) {
	if delay > 0 {
		u.conn.server.noteThrottle(limit, delay)
		u.pauseUntil(time.Now().Add(delay))
	}
}

// throttleMillis charges the request time so far, and returns the throttle time for the response.
func (u *usage) throttleMillis() int32 {
	if u == nil {
		return 0
	}
	u.chargeWork()
	left := max(time.Until(u.until), 0)
	return int32(min((left + time.Millisecond - 1).Milliseconds(), math.MaxInt32))
}

// setThrottle puts the throttle time in a response, unless an interceptor has given a longer one.
func (u *usage) setThrottle(resp kmsg.Response) {
	throttled, ok := resp.(interface {
		kmsg.ThrottleResponse
		kmsg.SetThrottleResponse
	})
	if ok {
		given, _ := throttled.Throttle()
		throttled.SetThrottle(max(given, u.throttleMillis()))
	}
}

// produceRefusal returns why a Produce must not be appended, or nil.
func (u *usage) produceRefusal() error {
	if u == nil {
		return nil
	}
	return u.refusal
}

func errOverQuota(limit *quota.Limit, delay time.Duration) error {
	return fmt.Errorf("%s is %v for this client, which is over it for %v more", limit.Kind, limit.Rate, delay)
}

// fetchAllowance lowers a fetch's limit on bytes to what its quota allows in a second. A fetch
// returns one batch whatever its limit, so a consumer advances under any quota. If it is not the
// connection's turn, the fetch must return no records, and wait says for how long that lasts.
//
// Only the holder of the execution token may call it.
func (u *usage) fetchAllowance(maxBytes int) (_ int, wait time.Duration) {
	if u == nil || !u.limits.Fetch.IsSet() {
		return maxBytes, 0
	}
	limit, now := &u.limits.Fetch, time.Now()
	wait = u.conn.fetchTurn.Wait(now, limit, u.conn.server.quotas.Delay(now, limit))
	u.askToPause(limit, min(wait, maxFetchThrottle))
	return int(min(float64(maxBytes), limit.Rate)), wait
}

// chargeFetch charges the batches that a fetch is about to send.
func (u *usage) chargeFetch(bytes int64) {
	if u == nil || !u.limits.Fetch.IsSet() || bytes == 0 {
		return
	}
	limit, now := &u.limits.Fetch, time.Now()
	wait := u.conn.fetchTurn.Wait(now, limit, u.conn.server.quotas.Charge(now, limit, float64(bytes)))
	u.askToPause(limit, min(wait, maxFetchThrottle))
}
