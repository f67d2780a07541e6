package controller

import (
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// A publisher is a term's end of the metadata stream. It has its own lock, so that polls are served
// without involving the loop. [controllercore.Stream] explains the stream.
type publisher struct {
	// published signals each new delta, and polled each poll and each mark of lateness.
	published, polled broadcast

	mu     sync.Mutex
	stream controllercore.Stream
	polls  map[brokerkit.BrokerID]controllercore.Poll // each broker's latest
	late   map[brokerkit.BrokerID]bool                // see markLate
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
	delete(p.late, poll.From.ID)
	p.polled.notifyAll()
}

// appliedByAll reports whether every broker that is not shutting down has applied the stream up to
// at.
func (p *publisher) appliedByAll(at controllercore.StreamOffset) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.behindLocked(at)) == 0
}

// appliedOrLate is like appliedByAll, but leaves out the brokers that are marked as late.
func (p *publisher) appliedOrLate(at controllercore.StreamOffset) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream.Image() == nil { // the term has only just begun
		return false
	}
	return !slices.ContainsFunc(p.behindLocked(at), func(id brokerkit.BrokerID) bool { return !p.late[id] })
}

// markLate marks the brokers that have not applied the stream up to at, until their next poll.
func (p *publisher) markLate(at controllercore.StreamOffset) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream.Image() == nil {
		return
	}
	if p.late == nil {
		p.late = map[brokerkit.BrokerID]bool{}
	}
	for _, id := range p.behindLocked(at) {
		p.late[id] = true
	}
	p.polled.notifyAll()
}

func (p *publisher) behindLocked(at controllercore.StreamOffset) []brokerkit.BrokerID {
	var behind []brokerkit.BrokerID
	for _, b := range p.stream.Image().Brokers {
		if !b.ShuttingDown && p.polls[b.ID].After.Compare(at) < 0 {
			behind = append(behind, b.ID)
		}
	}
	return behind
}
