package traffic

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

type topicPartition struct {
	topic     [16]byte
	partition int32
}

// A largeGroup is the members of one consumer group. Each has a connection and sends heartbeats when it
// is told to, or at once to confirm an assignment, as Kafka's client does. None fetches.
type largeGroup struct {
	coordinator, group string
	topics             []string
	partitions         int
	running            sync.WaitGroup

	mu      sync.Mutex
	owner   map[topicPartition]string
	owned   map[string][]topicPartition
	changed time.Time
	// released is when each partition without an owner lost its last. unowned adds up those waits for moves.
	released map[topicPartition]time.Time
	unowned  time.Duration
	moves    int
	failure  error
}

// add starts a member, which leaves when ctx ends.
func (g *largeGroup) add(ctx context.Context) {
	id := brokerkit.NewTopicID().String()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.owned[id] = nil
	g.running.Go(func() {
		if err := g.runMember(ctx, id); err != nil {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.failure = err
		}
	})
}

func (g *largeGroup) runMember(ctx context.Context, id string) error {
	conn, err := wire.Dial(g.coordinator)
	if err != nil {
		return err
	}
	defer conn.Close()
	next := func(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
		return &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: g.group, MemberID: id, MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
	}
	req := next(0)
	req.RebalanceTimeoutMillis = 300_000
	req.SubscribedTopicNames = g.topics
	req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for {
		resp, err := heartbeat(conn, req)
		if err != nil {
			return err
		}
		req = next(resp.MemberEpoch)
		if resp.Assignment != nil {
			changed, err := g.assign(id, resp.Assignment.Topics)
			if err != nil {
				return err
			}
			if changed {
				req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
				for _, t := range resp.Assignment.Topics {
					req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
				}
				continue
			}
		}
		if !syncx.Sleep(ctx, time.Duration(resp.HeartbeatIntervalMillis)*time.Millisecond) {
			g.remove(id)
			_, err := heartbeat(conn, next(-1))
			return err
		}
	}
}

func heartbeat(conn *wire.Conn, req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	reply, err := conn.Do(req)
	if err != nil {
		return nil, err
	}
	resp := reply.(*kmsg.ConsumerGroupHeartbeatResponse)
	return resp, kerr.ErrorForCode(resp.ErrorCode)
}

// assign replaces a member's partitions, and fails if another member has one of them.
func (g *largeGroup) assign(id string, topics []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) (changed bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var assigned []topicPartition
	for _, t := range topics {
		for _, partition := range t.Partitions {
			tp := topicPartition{t.TopicID, partition}
			switch g.owner[tp] {
			case id:
			case "":
				changed = true
			default:
				return false, fmt.Errorf("%v has two owners", tp)
			}
			assigned = append(assigned, tp)
		}
	}
	if !changed && len(assigned) == len(g.owned[id]) {
		return false, nil
	}
	g.changed = time.Now()
	for _, tp := range assigned {
		if since, ok := g.released[tp]; ok {
			g.unowned += g.changed.Sub(since)
			g.moves++
		}
	}
	g.releaseLocked(id)
	for _, tp := range assigned {
		g.owner[tp] = id
		delete(g.released, tp)
	}
	g.owned[id] = assigned
	return true, nil
}

func (g *largeGroup) remove(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.releaseLocked(id)
	delete(g.owned, id)
}

func (g *largeGroup) releaseLocked(id string) {
	now := time.Now()
	for _, tp := range g.owned[id] {
		delete(g.owner, tp)
		g.released[tp] = now
	}
}

// takeUnowned returns the mean time without an owner of the partitions that have moved since the last call.
func (g *largeGroup) takeUnowned() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	mean := g.unowned / time.Duration(max(g.moves, 1))
	g.unowned = 0
	g.moves = 0
	return mean
}

// settled returns since when every partition has been owned, and evenly. Otherwise the time is zero.
func (g *largeGroup) settled() (since time.Time, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure != nil || len(g.owner) < g.partitions {
		return time.Time{}, g.failure
	}
	share := g.partitions / len(g.owned)
	for _, partitions := range g.owned {
		if len(partitions) != share && len(partitions) != share+1 {
			return time.Time{}, nil
		}
	}
	return g.changed, nil
}
