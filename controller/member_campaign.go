package controller

import (
	"context"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// campaign runs for controller again and again, until ctx ends.
func (m *member) campaign(ctx context.Context, reg *registration) {
	elector := m.cfg.Elector
	if elector == nil {
		elector = NewElector(m.cfg.Store, reg.session, m.cfg.ID)
	}
	backoff := newBackoff()
	for {
		began := time.Now()
		err := m.runElection(ctx, elector, reg)
		if ctx.Err() != nil {
			return
		}
		m.log.Warn("not the controller; campaigning again", "reason", err)
		m.routes.recordFailure(err)
		if time.Since(began) > m.sessionTimeout {
			backoff.Reset()
		}
		if !backoff.Wait(ctx, nil) {
			return
		}
	}
}

// runElection runs the elector once, and a term if it wins. No term outlasts the call, even if the
// elector started one on another goroutine and then panicked.
func (m *member) runElection(ctx context.Context, elector Elector, reg *registration) error {
	ctx, cancel := context.WithCancel(ctx)
	// termLock is held while a term runs. It is taken for good on return, which waits for a
	// running term and keeps a late one from starting.
	termLock := make(chan struct{}, 1)
	defer func() {
		cancel()
		termLock <- struct{}{}
	}()
	return guard.Call("Elector.Run", func() error {
		return elector.Run(ctx, func(leading context.Context) error {
			leading, cancel := syncx.JoinContext(leading, ctx)
			defer cancel()
			select {
			case termLock <- struct{}{}:
				defer func() { <-termLock }()
				return m.runTerm(leading, reg)
			case <-leading.Done():
				return context.Cause(leading)
			}
		})
	})
}
