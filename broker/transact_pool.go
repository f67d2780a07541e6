package broker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/wiring"
)

// maxTxSessions is how many transactions of [Broker.Transact] can be open on one broker. Others
// wait for their turn.
const maxTxSessions = 32

// maxTxDrainWait bounds how long [Broker.Shutdown] waits for open transactions.
const maxTxDrainWait = 2 * time.Second

// A txSessionPool lends out the transactional ids behind [Broker.Transact].
//
// The ids are made from the broker's id and a small number. So no other broker uses them, and the
// next run of this broker uses the same ones. The lowest free number is lent first, so that a broker
// takes only as many ids, and connections, as it has ever needed at once.
//
// An id cannot begin a transaction until its last has every marker, and a partition that is offline
// can delay that without limit. Such an id stays lent meanwhile, so that it holds up no other call.
type txSessionPool struct {
	broker *Broker
	// maxTimeout is the longest that a coordinator allows a transaction.
	maxTimeout time.Duration
	// turns has an element for each session that is lent, or is about to be.
	turns    chan struct{}
	sessions [maxTxSessions]*txSession

	mu       sync.Mutex
	lent     [maxTxSessions]bool
	closed   bool
	settling sync.WaitGroup
}

func newTxSessionPool(b *Broker) *txSessionPool {
	maxTimeout := settings.ForTransactions(b.cfg.Settings).MaxTimeout
	p := &txSessionPool{broker: b, maxTimeout: maxTimeout, turns: make(chan struct{}, maxTxSessions)}
	for i := range p.sessions {
		id := fmt.Sprintf("brokerkit-transact-%d-%d", b.cfg.ID, i)
		p.sessions[i] = &txSession{leaderRouter: newLeaderRouter(b), id: id, index: i, maxTimeout: maxTimeout}
	}
	return p
}

// acquire waits for a free session. The caller must release it.
func (p *txSessionPool) acquire(ctx context.Context) (*txSession, error) {
	if err := p.awaitTurn(ctx); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.lent[:], false)
	p.lent[i] = true
	return p.sessions[i], nil
}

func (p *txSessionPool) awaitTurn(ctx context.Context) error {
	select {
	case p.turns <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for one of %d transactional ids: %w", maxTxSessions, context.Cause(ctx))
	}
}

// release takes a session back. If its transaction is open, that is first settled in the background.
// The channel is closed once the session is free.
func (p *txSessionPool) release(s *txSession) <-chan struct{} {
	freed := make(chan struct{})
	freeLocked := func() {
		p.lent[s.index] = false
		<-p.turns
		close(freed)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !s.open || p.closed {
		freeLocked()
		return freed
	}
	p.settling.Go(func() {
		s.settle(p.broker.ctx)
		p.mu.Lock()
		defer p.mu.Unlock()
		freeLocked()
	})
	return freed
}

// openStates has Kafka's names for the states in which a transaction lacks markers.
var openStates = []string{txn.Ongoing.String(), txn.PrepareCommit.String(), txn.PrepareAbort.String()}

// settleLeftovers settles the transactions that an earlier run of this broker left open, so that
// readers need not wait for their timeouts.
func (p *txSessionPool) settleLeftovers(ctx context.Context) {
	if p.broker.node.Ready(ctx) != nil {
		return
	}
	if _, used := p.broker.node.Metadata().Topic(wiring.TransactionsTopic); !used {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, p.maxTimeout)
	defer cancel()
	router := newLeaderRouter(p.broker)
	defer router.close()
	var checking errgroup.Group
	for _, s := range p.sessions {
		checking.Go(func() error {
			state, err := router.transactionState(ctx, s.id)
			if err != nil || !slices.Contains(openStates, state) {
				return err
			}
			return p.settleLeftover(ctx, s)
		})
	}
	_ = checking.Wait() // the timeout ends any that are missed
}

// settleLeftover settles the transaction of one session, unless this run of the broker has taken the
// session since. Its first transaction does the same.
func (p *txSessionPool) settleLeftover(ctx context.Context, s *txSession) error {
	if err := p.awaitTurn(ctx); err != nil {
		return err
	}
	p.mu.Lock()
	inUse := p.lent[s.index]
	p.lent[s.index] = true
	p.mu.Unlock()
	if inUse {
		<-p.turns
		return nil
	}
	if s.timeout == 0 {
		s.open = true
	}
	p.release(s)
	return nil
}

// drain waits briefly for the open transactions to end, and keeps others from opening by taking
// their turns for good.
func (p *txSessionPool) drain(ctx context.Context) {
	ctx, cancel := p.broker.whileOpen(ctx)
	defer cancel()
	ctx, stop := context.WithTimeout(ctx, maxTxDrainWait)
	defer stop()
	var draining errgroup.Group
	for range maxTxSessions {
		draining.Go(func() error { return p.awaitTurn(ctx) })
	}
	_ = draining.Wait() // the timeout, or the next start, aborts what is left
}

// close must be called once the broker's context has ended.
func (p *txSessionPool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.settling.Wait()
	for _, s := range p.sessions {
		s.close()
	}
}
