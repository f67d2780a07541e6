package server

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/wiring"
)

// FindCoordinator, versions 0 to 6.
//
// It names the broker that coordinates a group, and creates the offsets topic on first use.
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

// offsetsTopicTimeout is how long FindCoordinator waits for the offsets topic to
// be created. Kafka does not wait, which costs the first consumer a backoff.
const offsetsTopicTimeout = 5 * time.Second

func (s *Server) findCoordinator(ctx context.Context, from caller, req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	ctx, cancel := context.WithTimeout(ctx, offsetsTopicTimeout)
	defer cancel()
	var find func(key string) kmsg.FindCoordinatorResponseCoordinator
	switch req.CoordinatorType {
	case groupCoordinator:
		find = s.groupFinder(ctx, from)
	case transactionCoordinator:
		find = noCoordinator(transactionRefusal(req.Version), "This broker does not support transactions.")
	default:
		find = noCoordinator(kerr.InvalidRequest, "This broker coordinates only classic groups.")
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

// groupFinder returns a function that names the leader of a group's partition. Only a
// client that may see some group causes the offsets topic to be created.
func (s *Server) groupFinder(ctx context.Context, from caller) func(string) kmsg.FindCoordinatorResponseCoordinator {
	ensureTopic := sync.OnceValue(func() error {
		_, err := s.Groups.EnsureTopic(ctx)
		if err != nil {
			s.Logger.Warn("no group can form until "+wiring.OffsetsTopic+" is created", "error", err)
		}
		return err
	})
	return func(group string) kmsg.FindCoordinatorResponseCoordinator {
		if s.require(ctx, from, brokerkit.OpDescribe, groupResource(group)) != nil {
			return noCoordinator(kerr.GroupAuthorizationFailed, "Not allowed to describe this group.")(group)
		}
		if err := ensureTopic(); err != nil {
			return noCoordinator(kerr.CoordinatorNotAvailable, "Cannot create "+wiring.OffsetsTopic+": "+err.Error())(group)
		}
		leader, err := s.Groups.Find(ctx, group)
		if err != nil {
			return noCoordinator(kerr.CoordinatorNotAvailable, err.Error())(group)
		}
		e, ok := from.endpoint(leader)
		if !ok {
			return noCoordinator(kerr.CoordinatorNotAvailable, "The coordinator has no listener named "+from.listener+".")(group)
		}
		return kmsg.FindCoordinatorResponseCoordinator{Key: group, NodeID: e.NodeID, Host: e.Host, Port: e.Port}
	}
}
