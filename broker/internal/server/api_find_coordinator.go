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
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/wiring"
)

// FindCoordinator, versions 0 to 6.
//
// It names the broker that coordinates a group, a transactional id or a share partition, and creates
// the coordinators' topic on first use.
//
//   - KIP-699: several keys at once, from version 4.
//   - KIP-932: share partitions, from version 6.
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
	shareCoordinator       = 2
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
	case shareCoordinator:
		find = s.shareFinder(ctx, from, req.Version)
	default:
		find = noCoordinator(kerr.InvalidRequest, "This broker coordinates only groups, transactions and share partitions.")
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
type coordinators[Key any] interface {
	EnsureTopic(ctx context.Context) (*controller.Topic, error)
	Find(ctx context.Context, key Key) (controller.Broker, error)
}

// finder returns a function that names the leader of a key's partition of topic. Only a
// client that may see some key causes the topic to be created.
func (s *Server) finder(
	ctx context.Context, from caller, kind coordinators[string], topic string, resourceOf func(key string) brokerkit.Resource,
) func(string) kmsg.FindCoordinatorResponseCoordinator {
	locate := locator(ctx, s, from, kind, topic)
	return func(key string) kmsg.FindCoordinatorResponseCoordinator {
		if r := resourceOf(key); s.require(ctx, from, brokerkit.OpDescribe, r) != nil {
			return noCoordinator(denialCodes[r.Kind], "Not allowed to describe this "+string(r.Kind)+".")(key)
		}
		return locate(key, key)
	}
}

// shareFinder is finder for share partitions, whose coordinators only brokers have reason to ask for.
func (s *Server) shareFinder(ctx context.Context, from caller, version int16) func(string) kmsg.FindCoordinatorResponseCoordinator {
	if version < 6 {
		return noCoordinator(kerr.InvalidRequest, "A share coordinator is found only with version 6 or later.")
	}
	if s.require(ctx, from, brokerkit.OpClusterAction, clusterResource) != nil {
		return noCoordinator(kerr.ClusterAuthorizationFailed, "Not allowed to act as a broker of this cluster.")
	}
	if err := s.Shares.CheckFormat(); err != nil {
		return noCoordinator(kerr.UnsupportedVersion, err.Error())
	}
	locate := locator[share.Key](ctx, s, from, s.Shares, wiring.ShareStateTopic)
	return func(text string) kmsg.FindCoordinatorResponseCoordinator {
		key, err := share.ParseKey(text)
		if err != nil {
			return noCoordinator(kerr.InvalidRequest, err.Error())(text)
		}
		return locate(text, key)
	}
}

// locator returns a function that answers for a key, which the request gave as text.
func locator[Key any](
	ctx context.Context, s *Server, from caller, kind coordinators[Key], topic string,
) func(text string, key Key) kmsg.FindCoordinatorResponseCoordinator {
	ensureTopic := sync.OnceValue(func() error {
		_, err := kind.EnsureTopic(ctx)
		if err != nil {
			s.Logger.Warn("there is no coordinator until "+topic+" is created", "error", err)
		}
		return err
	})
	return func(text string, key Key) kmsg.FindCoordinatorResponseCoordinator {
		if err := ensureTopic(); err != nil {
			return noCoordinator(kerr.CoordinatorNotAvailable, "Cannot create "+topic+": "+err.Error())(text)
		}
		leader, err := kind.Find(ctx, key)
		if err != nil {
			return noCoordinator(kerr.CoordinatorNotAvailable, err.Error())(text)
		}
		e, ok := from.endpoint(leader)
		if !ok {
			return noCoordinator(kerr.CoordinatorNotAvailable, "The coordinator has no listener named "+from.listener+".")(text)
		}
		return kmsg.FindCoordinatorResponseCoordinator{Key: text, NodeID: e.NodeID, Host: e.Host, Port: e.Port}
	}
}
