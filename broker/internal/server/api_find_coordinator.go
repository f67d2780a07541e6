package server

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/wiring"
)

// FindCoordinator, versions 0 to 6.
//
// It names the broker that coordinates a group or a transactional id, and creates the coordinators'
// topic on first use.
//
//   - KIP-699: several keys at once, from version 4.
var findCoordinatorAPI = api{
	key:        kmsg.FindCoordinator.Int16(),
	minVersion: 0,
	maxVersion: 6,
	layout:     schema.ParseLayout("s@-3 1@1- (@4- s )"),
	items:      schema.Single().Since(4, schema.Strings("CoordinatorKeys", "Coordinators", "Key")),
	access:     checkedByHandler,
	serve:      handle((*Server).findCoordinator),
}

// The kinds of coordinator that a client can ask for.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// internalTopicTimeout is how long a request waits for an internal topic to
// be created. Kafka does not wait, which costs the first client a backoff.
const internalTopicTimeout = 5 * time.Second

func (s *Server) findCoordinator(ctx context.Context, from caller, req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	ctx, cancel := context.WithTimeout(ctx, internalTopicTimeout)
	defer cancel()
	var find func(key string) kmsg.FindCoordinatorResponseCoordinator
	switch req.CoordinatorType {
	case groupCoordinator:
		find = s.finder(ctx, from, s.Groups, wiring.OffsetsTopic, groupResource)
	case transactionCoordinator:
		find = s.finder(ctx, from, s.Transactions, wiring.TransactionsTopic, transactionalIDResource)
		if err := s.Transactions.CheckFormat(); err != nil {
			s.burstLogger.Log(slog.LevelWarn, "refused a transactional producer", "", "error", err)
			find = noCoordinator(transactionRefusal(req.Version), err.Error())
		}
	default:
		find = noCoordinator(kerr.InvalidRequest, "This broker coordinates only classic groups and transactions.")
	}
	if req.Version < 4 {
		c := find(req.CoordinatorKey)
		resp.ErrorCode = c.ErrorCode
		resp.ErrorMessage = c.ErrorMessage
		resp.NodeID = c.NodeID
		resp.Host = c.Host
		resp.Port = c.Port
		return
	}
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, find(key))
	}
}

// transactionRefusal picks a code that the client gives up on. librdkafka retries
// all but the one about authorization. Java's client, which uses later versions,
// gives up on any, and with any other it shows our message.
func transactionRefusal(version int16) *kerr.Error {
	if version >= 5 {
		return kerr.UnsupportedVersion
	}
	return kerr.TransactionalIDAuthorizationFailed
}

func noCoordinator(code *kerr.Error, why string) func(string) kmsg.FindCoordinatorResponseCoordinator {
	return func(key string) kmsg.FindCoordinatorResponseCoordinator {
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: code.Code, ErrorMessage: &why}
	}
}

// coordinators knows where the coordinators of one kind are.
type coordinators interface {
	EnsureTopic(ctx context.Context) (*controller.Topic, error)
	Find(ctx context.Context, key string) (controller.Broker, error)
}

// finder returns a function that names the leader of a key's partition of topic. Only a
// client that may see some key causes the topic to be created.
func (s *Server) finder(
	ctx context.Context, from caller, kind coordinators, topic string, resourceOf func(key string) brokerkit.Resource,
) func(string) kmsg.FindCoordinatorResponseCoordinator {
	ensureTopic := sync.OnceValue(func() error {
		_, err := kind.EnsureTopic(ctx)
		if err != nil {
			s.Logger.Warn("there is no coordinator until "+topic+" is created", "error", err)
		}
		return err
	})
	return func(key string) kmsg.FindCoordinatorResponseCoordinator {
		if r := resourceOf(key); s.require(ctx, from, brokerkit.OpDescribe, r) != nil {
			return noCoordinator(denialCodes[r.Kind], "Not allowed to describe this "+string(r.Kind)+".")(key)
		}
		if err := ensureTopic(); err != nil {
			return noCoordinator(kerr.CoordinatorNotAvailable, "Cannot create "+topic+": "+err.Error())(key)
		}
		leader, err := kind.Find(ctx, key)
		if err != nil {
			return noCoordinator(kerr.CoordinatorNotAvailable, err.Error())(key)
		}
		e, ok := from.endpoint(leader)
		if !ok {
			return noCoordinator(kerr.CoordinatorNotAvailable, "The coordinator has no listener named "+from.listener+".")(key)
		}
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: e.NodeID, Host: e.Host, Port: e.Port}
	}
}
