package controller

import (
	"sync"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// A publisher is a term's end of the metadata stream. It has its own lock, so that polls are served
// without involving the loop. [controllercore.Stream] explains the stream.
type publisher struct {
	// published signals each new delta, and polled each poll.
	published, polled broadcast

	mu     sync.Mutex
	stream controllercore.Stream
	polls  map[brokerkit.BrokerID]controllercore.Poll // each broker's latest
}

// publish adds d, unless it is nil, and returns where the stream ends.
func (p *publisher) publish(d *controllercore.Delta) controllercore.StreamOffset {
	p.mu.Lock()
	defer p.mu.Unlock()
	if d != nil {
		p.stream.Publish(d)
		p.published.notifyAll()
	}
	return p.stream.Image().Offset
}

func (p *publisher) serve(poll controllercore.Poll) []*controllercore.Delta {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stream.Serve(poll)
}

// hasPolled reports whether the broker has polled in this term under that broker epoch.
func (p *publisher) hasPolled(from controllercore.Caller) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	last, ok := p.polls[from.ID]
	return ok && last.From == from
}

func (p *publisher) needsVersionCheck(storeVersion string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stream.NeedsVersionCheck(storeVersion)
}

func (p *publisher) recordPoll(poll controllercore.Poll) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.polls == nil {
		p.polls = map[brokerkit.BrokerID]controllercore.Poll{}
	}
	p.polls[poll.From.ID] = poll
	p.polled.notifyAll()
}

// appliedByAll reports whether every broker that is not shutting down has applied the stream up to
// at.
func (p *publisher) appliedByAll(at controllercore.StreamOffset) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.stream.Image().Brokers {
		if !b.ShuttingDown && p.polls[b.ID].After.Compare(at) < 0 {
			return false
		}
	}
	return true
}
