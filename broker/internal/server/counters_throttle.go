package server

import (
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/quota"
	"github.com/brokerkit/brokerkit/internal/latency"
)

// throttleLogInterval is the least time between two lines in the log for one kind of quota. Being
// throttled is a steady state, so a sample is enough to show who is.
const throttleLogInterval = 30 * time.Second

// A throttleCounter counts the delays that one kind of quota has caused.
type throttleCounter struct {
	delays   latency.Histogram
	loggedAt atomic.Int64 // in Unix nanoseconds
}

func newThrottleCounters() map[brokerkit.QuotaKind]*throttleCounter {
	return map[brokerkit.QuotaKind]*throttleCounter{
		brokerkit.ProducerByteRate: {}, brokerkit.ConsumerByteRate: {}, brokerkit.RequestPercentage: {},
		brokerkit.ControllerMutationRate: {}, brokerkit.ConnectionCreationRate: {}, brokerConnectionRate: {}, loginRate: {},
	}
}

// noteThrottle counts a delay that a limit has caused, and now and then logs whose it is.
func (s *Server) noteThrottle(limit *quota.Limit, delay time.Duration) {
	c := s.counters.throttles[limit.Kind]
	c.delays.Observe(delay)
	now, last := time.Now().UnixNano(), c.loggedAt.Load()
	if time.Duration(now-last).Abs() >= throttleLogInterval && c.loggedAt.CompareAndSwap(last, now) {
		who := limit.Group
		s.Logger.Info("throttled", "quota", string(limit.Kind), "user", truncateName(who.User), "client_id", truncateName(who.ClientID), "from", who.IP, "delay", delay)
	}
}
