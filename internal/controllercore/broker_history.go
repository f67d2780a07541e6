package controllercore

import (
	"time"
)

// BalanceFormat is the first format in which every controller keeps a [brokerHistory], and every
// broker throttles the moves that the controller makes.
const BalanceFormat = 2

// stableUptime is how long a registration must last for the broker's earlier crashes to be forgotten.
const stableUptime = 10 * time.Minute

// brokerHistory is the part of a broker's record that outlasts its registrations. Before
// [BalanceFormat] it is kept only in memory.
type brokerHistory struct {
	// RegisteredAt and DiedAt are in Unix milliseconds. DiedAt is zero unless the broker is dead.
	RegisteredAt int64 `json:"registered_at,omitempty"`
	DiedAt       int64 `json:"died_at,omitempty"`
	// Crashes counts the recent registrations that ended with no controlled shutdown.
	Crashes    int        `json:"crashes,omitempty"`
	Retirement Retirement `json:"retirement,omitempty"`
	// AcceptLoss lets its retirement drop records that no other broker has.
	AcceptLoss bool `json:"accept_loss,omitempty"`
	// Unregistered is set from [Core.UnregisterBroker] until the broker registers again.
	Unregistered bool `json:"unregistered,omitempty"`
}

// nextHistory returns the history with which a broker registers. It is nil if it never has before.
func (b *broker) nextHistory(now time.Time) brokerHistory {
	if b == nil {
		return brokerHistory{RegisteredAt: now.UnixMilli()}
	}
	next := b.brokerHistory
	ended := now
	if b.DiedAt != 0 {
		ended = time.UnixMilli(b.DiedAt)
	}
	if ended.Sub(time.UnixMilli(b.RegisteredAt)) >= stableUptime {
		next.Crashes = 0
	}
	if !b.ShuttingDown {
		next.Crashes++
	}
	next.RegisteredAt = now.UnixMilli()
	next.DiedAt = 0
	next.Unregistered = false
	return next
}

// storedRecord returns a broker's record as the store's format has it.
func (c *Core) storedRecord(b *broker) brokerRecord {
	record := b.brokerRecord
	if c.cfg.Format < BalanceFormat {
		record.brokerHistory = brokerHistory{}
	}
	return record
}
