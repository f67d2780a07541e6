package brokertest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/broker/internal/server"
)

// Fault is something that goes wrong with clients' requests. It does not affect requests between brokers,
// or those that [Cluster.Seed] and a broker's own calls send, such as Produce and the commits of Consume. The latter
// are recognised by their client id, [broker.ClientID], so give your own clients another.
type Fault struct {
	// The first five fields choose requests, and each that is zero chooses any.

	// APIs, if empty, is every one but ApiVersions, which clients need to connect.
	APIs       []kmsg.Key
	Broker     brokerkit.BrokerID
	Topic      string
	Partitions []int32
	Group      string

	// Delay comes before anything else, and holds up the connection's later requests too.
	Delay time.Duration
	// Error answers the chosen partitions, topics or groups, which then take no effect.
	// The rest of the request is served.
	Error *kerr.Error
	// Disconnect closes the connection, and the request has no effect.
	Disconnect bool
	// LoseResponse lets the request take effect, and then closes the connection.
	LoseResponse bool

	// Times is how many requests it hits. Zero is all, until the rule is removed.
	Times int
}

// Rule is a [Fault] in force. With no effect set, it only counts.
type Rule struct {
	fault  Fault
	faults *faults
	hits   int
	// removed is closed by Remove.
	removed chan struct{}
}

// faults holds the rules in force, oldest first.
type faults struct {
	mu    sync.Mutex
	rules []*Rule
}

// Inject puts a fault in force, until it is used up or removed or the test ends. Of the
// rules that choose a request, only the oldest hits it.
func (c *Cluster) Inject(f Fault) *Rule {
	c.helper()()
	if f.Broker != 0 {
		c.node(f.Broker)
	}
	if f.Times < 0 || f.Disconnect && (f.Error != nil || f.LoseResponse) {
		c.fatalf("a fault cannot have negative Times, nor Disconnect with Error or LoseResponse: %+v", f)
	}
	f.APIs = slices.Clone(f.APIs)
	f.Partitions = slices.Clone(f.Partitions)
	r := &Rule{fault: f, faults: &c.faults, removed: make(chan struct{})}
	c.faults.mu.Lock()
	defer c.faults.mu.Unlock()
	c.faults.rules = append(c.faults.rules, r)
	if c.t != nil {
		c.t.Cleanup(r.Remove)
	}
	return r
}

// Hits returns how many requests the rule has hit.
func (r *Rule) Hits() int {
	r.faults.mu.Lock()
	defer r.faults.mu.Unlock()
	return r.hits
}

// Remove ends the rule, and any delay that it is causing.
func (r *Rule) Remove() {
	r.faults.mu.Lock()
	defer r.faults.mu.Unlock()
	if i := slices.Index(r.faults.rules, r); i >= 0 {
		r.faults.rules = slices.Delete(r.faults.rules, i, i+1)
		close(r.removed)
	}
}

func (f *Fault) matchesRequest(at brokerkit.BrokerID, key kmsg.Key) bool {
	return (f.Broker == 0 || f.Broker == at) && (slices.Contains(f.APIs, key) || len(f.APIs) == 0 && key != kmsg.ApiVersions)
}

func (f *Fault) matchesItem(item schema.Item) bool {
	return (f.Topic == "" || f.Topic == item.Topic) && (f.Group == "" || f.Group == item.Group) &&
		(len(f.Partitions) == 0 || slices.Contains(f.Partitions, item.Partition))
}

// match returns the oldest rule that applies to a request, if any, and counts the hit. Newer requests give
// a topic's id in place of its name, which named fills in.
func (fs *faults) match(at brokerkit.BrokerID, req kmsg.Request, named func(schema.Item) schema.Item) *Rule {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, r := range fs.rules {
		f := &r.fault
		if (f.Times == 0 || r.hits < f.Times) && f.matchesRequest(at, kmsg.Key(req.Key())) &&
			slices.ContainsFunc(server.ItemsOf(req), func(item schema.Item) bool { return f.matchesItem(named(item)) }) {
			r.hits++
			return r
		}
	}
	return nil
}

// interceptor applies the rules at one broker. What no rule hits goes on to next, which may be nil.
func (c *cluster) interceptor(at brokerkit.BrokerID, next func(context.Context, broker.Request) broker.Verdict) func(context.Context, broker.Request) broker.Verdict {
	named := func(item schema.Item) schema.Item {
		if item.Topic == "" {
			item.Topic = c.topicName(at, item.TopicID)
		}
		return item
	}
	return func(ctx context.Context, req broker.Request) broker.Verdict {
		if req.ClientID != broker.ClientID {
			if r := c.faults.match(at, req.Body, named); r != nil {
				return r.apply(ctx, req.Body, named)
			}
		}
		if next == nil {
			return broker.Verdict{}
		}
		return next(ctx, req)
	}
}

func (r *Rule) apply(ctx context.Context, req kmsg.Request, named func(schema.Item) schema.Item) broker.Verdict {
	f := &r.fault
	if f.Delay > 0 {
		select {
		case <-time.After(f.Delay):
		case <-r.removed:
		case <-ctx.Done():
			return broker.Verdict{Disconnect: true}
		}
	}
	v := broker.Verdict{Disconnect: f.Disconnect, LoseResponse: f.LoseResponse}
	if f.Error != nil {
		v.Response, v.Amend = server.RefuseItems(req, func(item schema.Item) int16 {
			if f.matchesItem(named(item)) {
				return f.Error.Code
			}
			return 0
		})
	}
	return v
}
