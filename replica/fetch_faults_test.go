package replica

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/record"
)

// fetchEvent is a fault of the network, or something that the faults should lead to.
type fetchEvent string

const (
	lostRequest    fetchEvent = "a request was lost"
	lostReply      fetchEvent = "a reply was lost"
	delayedRequest fetchEvent = "a request was delayed"
	delayedReply   fetchEvent = "a reply was delayed"
	lateRequest    fetchEvent = "a request arrived after its sender had given up"
	// A Transport pairs each reply with its request, so a follower meets a repeated reply only
	// as the reply to a second copy of that request.
	repeatedRequest fetchEvent = "a request arrived again later"
	repeatedReply   fetchEvent = "a request was answered twice, and the second reply delivered"

	leaderChanged    fetchEvent = "a partition's leader changed"
	sessionContinued fetchEvent = "an incremental fetch was served"
	sessionRefused   fetchEvent = "a fetch was refused for want of a session"
	truncationAsked  fetchEvent = "a follower was told to truncate"
)

var (
	networkFaults = []fetchEvent{lostRequest, lostReply, delayedRequest, delayedReply, lateRequest, repeatedRequest, repeatedReply}
	errDropped    = errors.New("the network dropped a message")
)

// faultyNetwork spoils about one call in four. The seed fixes the faults and their order, but
// which call meets which is up to the scheduler.
type faultyNetwork struct {
	mu     sync.Mutex
	rng    *rand.Rand
	healed bool
	// seen counts events. Of the faults it counts only those that hit a fetch.
	seen map[fetchEvent]int
}

func (n *faultyNetwork) count(e fetchEvent) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.seen[e]++
}

func (n *faultyNetwork) draw() (fault fetchEvent, delay time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.healed || n.rng.IntN(4) > 0 {
		return "", 0
	}
	return networkFaults[n.rng.IntN(len(networkFaults))], time.Millisecond << n.rng.IntN(10)
}

func (n *faultyNetwork) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.healed = true
}

// faultyTransport is one broker's end of a faultyNetwork.
type faultyTransport struct {
	net    *faultyNetwork
	broker *testBroker
}

func (f faultyTransport) RoundTrip(ctx context.Context, addr string, req []byte) (reply []byte, err error) {
	fault, delay := f.net.draw()
	if fault == delayedRequest {
		syncx.Sleep(ctx, delay)
	}
	if fault == lateRequest || fault == repeatedRequest {
		f.broker.c.background.Go(func() {
			time.Sleep(delay)
			_, _ = f.deliver(context.Background(), addr, req) // nobody waits for the reply
		})
	}
	if fault != lostRequest && fault != lateRequest {
		reply, err = f.deliver(ctx, addr, req)
	}
	if fault == repeatedReply && err == nil {
		reply, err = f.deliver(ctx, addr, req)
	}
	if err != nil {
		return nil, err
	}
	if requestKind(req[1]) == kindFetch {
		f.net.count(fault)
	}
	switch fault {
	case lateRequest:
		return nil, errDropped
	case lostRequest, lostReply:
		syncx.Sleep(ctx, delay)
		return nil, errDropped
	case delayedReply:
		syncx.Sleep(ctx, delay)
	}
	return reply, nil
}

// deliver has the leader handle a request, and notes what it made of a fetch.
func (f faultyTransport) deliver(ctx context.Context, addr string, data []byte) ([]byte, error) {
	reply, err := f.broker.RoundTrip(ctx, addr, data)
	req, _ := decodeRequest(data[1:])
	if err != nil || req.kind != kindFetch {
		return reply, err
	}
	responses, refusal := decodeReply(reply)
	if errors.Is(refusal, errNoSession) {
		f.net.count(sessionRefused)
	} else if refusal == nil && req.previous != 0 {
		f.net.count(sessionContinued)
	}
	if slices.ContainsFunc(responses, func(r partitionResponse) bool { return r.Action == replicacore.Truncate }) {
		f.net.count(truncationAsked)
	}
	return reply, nil
}

// restartOn restarts every broker with its calls going through the network.
func (c *testCluster) restartOn(net *faultyNetwork) {
	for id, b := range c.brokers {
		require.NoError(c.t, c.stop(id))
		cfg := b.config()
		cfg.Transport = faultyTransport{net, b}
		m, err := Open(cfg)
		require.NoError(c.t, err)
		c.locked(func() { b.m, b.epoch = m, b.epoch+1 })
	}
}

// moveLeaders cleanly elects a random member of each partition's ISR. One broker hears of it a
// second late, and meanwhile goes on in its former roles.
func (c *testCluster) moveLeaders(rng *rand.Rand, net *faultyNetwork) {
	c.change(func() {
		c.deaf = ids{brokerkit.BrokerID(1 + rng.IntN(3))}
		for i := range c.states {
			s := &c.states[i]
			if next := s.ISR[rng.IntN(len(s.ISR))]; next != s.Leader {
				s.Leader = next
				s.LeaderEpoch++
				s.PartitionEpoch++
				net.count(leaderChanged)
			}
		}
	})
	c.change(func() { c.deaf = nil })
}

// produceUntil appends to a replica whenever it leads, and returns the values that were
// acknowledged, by offset.
func produceUntil(ctx context.Context, t *testing.T, p *Partition) map[int64]string {
	acked := map[int64]string{}
	for i := 0; syncx.Sleep(ctx, 50*time.Millisecond); i++ {
		value := fmt.Sprintf("%d:%d", p.m.cfg.ID, i)
		pending, err := p.Append(batchOf(t, nil, value), AppendOptions{})
		if err == nil && pending.Wait(ctx) == nil {
			acked[pending.First] = value
		}
	}
	return acked
}

func allRecords(t *testing.T, p *Partition) (records []record.Record) {
	for rec, err := range p.log.Records(0) {
		require.NoError(t, err)
		records = append(records, rec)
	}
	return records
}

func TestFetchSessionsLoseNothingUnderSeededFaults(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) { runFetchFaults(t, c, seed) })
		})
	}
}

func runFetchFaults(t *testing.T, c *testCluster, seed uint64) {
	net := &faultyNetwork{rng: rand.New(rand.NewPCG(seed, 1)), seen: map[fetchEvent]int{}}
	c.restartOn(net)
	c.set("min.insync.replicas", "2")
	c.create(4)

	ctx, stopProducing := context.WithCancel(t.Context())
	defer stopProducing()
	var producing sync.WaitGroup
	acked := map[*Partition]map[int64]string{}
	for _, b := range c.brokers {
		for _, p := range b.m.Partitions() {
			producing.Go(func() {
				values := produceUntil(ctx, t, p)
				c.locked(func() { acked[p] = values })
			})
		}
	}
	rng := rand.New(rand.NewPCG(seed, 2))
	for range 12 {
		c.moveLeaders(rng, net)
	}
	stopProducing()
	producing.Wait()
	net.heal()
	c.heal()

	for _, e := range append([]fetchEvent{leaderChanged, sessionContinued, sessionRefused, truncationAsked}, networkFaults...) {
		net.mu.Lock()
		times := net.seen[e]
		net.mu.Unlock()
		require.Positive(t, times, "it never happened that %s", e)
	}
	for i, first := range c.brokers[1].m.Partitions() {
		want, acknowledged := allRecords(t, first), 0
		for id, b := range c.brokers {
			p := b.m.Partitions()[i]
			status := p.Status()
			require.NoError(t, status.Err)
			require.Len(t, status.ISR, 3, "%s on broker %d", p.tp, id)
			require.Equal(t, status.End, status.HighWatermark, "%s on broker %d", p.tp, id)
			require.Equal(t, rawLog(t, first), rawLog(t, p), "%s on broker %d", p.tp, id)
			for offset, value := range acked[p] {
				require.Less(t, offset, int64(len(want)), "%s lost %s", p.tp, value)
				require.Equal(t, value, string(want[offset].Value), "%s at offset %d", p.tp, offset)
			}
			acknowledged += len(acked[p])
		}
		require.Greater(t, acknowledged, 5, "%s made too little progress to prove anything", first.tp)
	}
}
