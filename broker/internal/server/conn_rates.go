package server

import (
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/quota"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// The limits on how fast connections and logins come. One that is over a limit waits for its turn,
// on its own goroutine so that it delays no other. If that would take too long, it is reset.
const (
	brokerConnectionRate brokerkit.QuotaKind = "max.connection.creation.rate"
	loginRate            brokerkit.QuotaKind = "max.login.rate.per.ip"

	// maxAddressHold is Kafka's, for an address's quota.
	maxAddressHold = time.Second
	// maxConnectionHold is shorter than clients wait for a connection to be set up.
	maxConnectionHold = 5 * time.Second
)

// throttleConnection applies the limits on new connections to one that is a client's. The quota of
// its address comes first, so that an address which is over it uses up nothing of the others'.
func (c *conn) throttleConnection() error {
	s := c.server
	if c.ip.IsValid() {
		if err := c.awaitTurn(quota.ForAddress(s.Node.Metadata().Quotas, c.ip.String()), maxAddressHold); err != nil {
			return err
		}
	}
	s.mu.Lock()
	rate := s.connectionLimitsLocked().CreationRate
	s.mu.Unlock()
	if rate == settings.NoLimit {
		return nil
	}
	return c.awaitTurn(quota.Limit{Kind: brokerConnectionRate, Rate: float64(rate), Burst: quota.ShortBurst}, maxConnectionHold)
}

// throttleLogin applies the limit on logins. Who is logging in is not known yet, so to spare other
// brokers it does not apply to an address from which one is connected.
func (c *conn) throttleLogin() error {
	if !c.ip.IsValid() || c.from.trusted {
		return nil
	}
	s := c.server
	s.mu.Lock()
	rate := s.connectionLimitsLocked().LoginRateFrom(c.ip)
	hasPeer := s.connCounts.peersFrom[c.ip] > 0
	s.mu.Unlock()
	if rate == settings.NoLimit || hasPeer {
		return nil
	}
	limit := quota.Limit{Kind: loginRate, Group: brokerkit.QuotaEntity{IP: c.ip.String()}, Rate: float64(rate), Burst: quota.LongBurst}
	return c.awaitTurn(limit, maxConnectionHold)
}

func (c *conn) awaitTurn(limit quota.Limit, patience time.Duration) error {
	wait, ok := c.server.quotas.Reserve(time.Now(), &limit, 1, patience)
	if !ok {
		resetOnClose(c.Conn) // clients try again after a reset
		return fmt.Errorf("%w: they come faster than %s, which is %v", errTooManyConnections, limit.Kind, limit.Rate)
	}
	if wait > 0 {
		c.server.noteThrottle(&limit, wait)
	}
	return c.hold(wait)
}
