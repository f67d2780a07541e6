package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// maxMutationHold is how long a request that cannot be told of the quota waits for it instead.
const maxMutationHold = 10 * time.Second

// mutations charges one request's topics to controller_mutation_rate (KIP-599). Each is charged
// before the controller is asked, so that concurrent requests cannot all pass, and is refunded if
// it changed nothing.
type mutations struct {
	usage *usage // nil if the request is not charged
	// holdUntil is set for a version of a request that lacks THROTTLING_QUOTA_EXCEEDED.
	holdUntil time.Time
	charged   []int // for each topic
}

// mutationsOf returns the account for a request. knowsQuota says whether its version has the error code.
func mutationsOf(from caller, knowsQuota, validateOnly bool) *mutations {
	m := &mutations{}
	if from.usage != nil && from.usage.limits.Mutations.IsSet() && !validateOnly {
		m.usage = from.usage
	}
	if !knowsQuota {
		m.holdUntil = time.Now().Add(maxMutationHold)
	}
	return m
}

// admit charges the next topic's partitions, or returns why the topic must be refused.
func (m *mutations) admit(ctx context.Context, partitions int) error {
	if m.usage == nil {
		return nil
	}
	m.charged = append(m.charged, 0)
	if partitions <= 0 {
		return nil
	}
	s, limit := m.usage.conn.server, &m.usage.limits.Mutations
	wait, ok := s.quotas.Reserve(time.Now(), limit, float64(partitions), max(time.Until(m.holdUntil), 0))
	if ok {
		m.charged[len(m.charged)-1] = partitions
		m.usage.askToPause(limit, wait)
		syncx.Sleep(ctx, wait)
		return nil
	}
	m.usage.askToPause(limit, wait)
	if m.holdUntil.IsZero() {
		return refuse(kerr.ThrottlingQuotaExceeded, "%v", errOverQuota(limit, wait))
	}
	return refuse(kerr.RequestTimedOut, "%v", errOverQuota(limit, wait))
}

// settle refunds the topics that the controller refused. It takes one result for each call of admit.
func (m *mutations) settle(results []controller.TopicResult) {
	for i, partitions := range m.charged {
		s := m.usage.conn.server
		if err := results[i].Err; err != nil && s.errorCode(err) != kerr.RequestTimedOut.Code {
			s.quotas.Charge(time.Now(), &m.usage.limits.Mutations, -float64(partitions))
		}
	}
}

// partitionsCreated returns how many partitions creating a topic would add. Those of an internal
// topic are nobody's.
func (s *Server) partitionsCreated(spec controller.TopicSpec) int {
	_, exists := s.Node.Metadata().Topic(spec.Name)
	switch {
	case exists || topicname.IsInternal(spec.Name) || spec.Partitions > maxCreatedPartitions:
		return 0
	case len(spec.Assignment) > 0:
		return len(spec.Assignment)
	case spec.Partitions == 0:
		return int(s.limits.Partitions)
	}
	return int(spec.Partitions)
}

// partitionsAdded returns how many partitions growing a topic would add.
func (s *Server) partitionsAdded(spec controller.PartitionsSpec) int {
	t, exists := s.Node.Metadata().Topic(spec.Topic)
	if !exists || int(spec.Count)-len(t.Partitions) > maxCreatedPartitions {
		return 0
	}
	return int(spec.Count) - len(t.Partitions)
}

// partitionsDeleted returns how many partitions deleting a topic would remove.
func (s *Server) partitionsDeleted(ref controller.TopicRef) int {
	md := s.Node.Metadata()
	t, exists := md.Topic(ref.Name)
	if !exists {
		t, exists = md.TopicByID(ref.ID)
	}
	if !exists {
		return 0
	}
	return len(t.Partitions)
}
