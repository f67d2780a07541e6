package server

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/sharesession"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/wiring"
)

// This file has what ShareFetch and ShareAcknowledge have in common. Each checks the request as a
// whole, then steps its session, and only then touches records. So a malformed request leaves the
// session as it was.

// maxShareMemberID is the length of a UUID with hyphens.
const maxShareMemberID = 36

// deliveryErrorCodes maps the errors of sessions and share partitions to Kafka's. The first match counts.
var deliveryErrorCodes = []struct {
	err  error
	code *kerr.Error
}{
	{sharesession.ErrNotFound, kerr.ShareSessionNotFound},
	{sharesession.ErrEpoch, kerr.InvalidShareSessionEpoch},
	{sharesession.ErrLimit, kerr.ShareSessionLimitReached},
	{wiring.ErrInvalidAck, kerr.InvalidRequest},
	{wiring.ErrRecordNotHeld, kerr.InvalidRecordState},
	{share.ErrUnavailable, kerr.RequestTimedOut},
	{share.ErrUninitialized, kerr.UnknownTopicOrPartition},
	{share.ErrUnknownPartition, kerr.UnknownTopicOrPartition},
	{share.ErrInvalid, kerr.InvalidRequest},
	{share.ErrLimit, kerr.PolicyViolation},
}

// A shareError is an error as a response has it. The zero value is none.
type shareError struct {
	code    int16
	message *string
}

func (s *Server) deliveryError(err error) shareError {
	if err == nil {
		return shareError{}
	}
	for _, row := range deliveryErrorCodes {
		if errors.Is(err, row.err) {
			err = refuse(row.code, "%v", err)
			break
		}
	}
	code, message := s.errorCodeAndMessage(err)
	return shareError{code, message}
}

// shareMember returns the key of the session that a request is for, if its client may use that.
func (s *Server) shareMember(ctx context.Context, from caller, group, member *string) (sharesession.Key, error) {
	if err := s.Shares.CheckFormat(); err != nil {
		return sharesession.Key{}, err
	}
	if group == nil || *group == "" {
		return sharesession.Key{}, refuse(kerr.InvalidRequest, "the request has no group id")
	}
	if err := s.require(ctx, from, brokerkit.OpRead, groupResource(*group)); err != nil {
		return sharesession.Key{}, err
	}
	if member == nil || *member == "" || len(*member) > maxShareMemberID {
		return sharesession.Key{}, refuse(kerr.InvalidRequest, "a member id must have from 1 to %d bytes", maxShareMemberID)
	}
	return sharesession.Key{Group: *group, Member: *member}, nil
}

// A sharePart is one partition of a request or its session, and the answer for it.
type sharePart struct {
	sharesession.Partition
	acks   []wiring.ShareAck
	cached []byte
	// named is set if the request lists it, and acquire if it is fetched from.
	named, acquire bool
	wiring.ShareResult
}

// mergeShareParts returns a part for each partition that a request names or that is fetched from, in order.
func mergeShareParts(named []sharePart, fetched []sharesession.Partition) []sharePart {
	all := slices.Grow(named, len(fetched))
	for _, p := range fetched {
		all = append(all, sharePart{Partition: p, acquire: true})
	}
	slices.SortStableFunc(all, func(a, b sharePart) int { return a.Compare(b.Partition) })
	merged := all[:0]
	for _, p := range all {
		if last := len(merged) - 1; last >= 0 && merged[last].Partition == p.Partition {
			merged[last].acks = append(merged[last].acks, p.acks...)
			merged[last].acquire = merged[last].acquire || p.acquire
		} else {
			merged = append(merged, p)
		}
	}
	return merged
}

// deliver serves the parts that the client may read, and fills in the result of each. req has all but
// the partitions. Only a request that has announced them may have renewals.
func (s *Server) deliver(ctx context.Context, from caller, session *wiring.ShareSession, req wiring.ShareRequest, parts []sharePart, renews bool) {
	served := make([]*sharePart, 0, len(parts))
	req.Partitions = make([]wiring.SharePartitionRequest, 0, len(parts))
	var denied error
	for i := range parts {
		p := &parts[i]
		if i == 0 || p.TopicID != parts[i-1].TopicID {
			denied = s.mayReadTopicID(ctx, from, p.TopicID)
		}
		if denied != nil {
			p.refuse(denied)
			req.MaxWait = 0
			continue
		}
		acks := p.acks
		if !renews && slices.ContainsFunc(acks, func(a wiring.ShareAck) bool { return slices.Contains(a.Types, wiring.AckRenew) }) {
			p.AckErr = refuse(kerr.InvalidRequest, "a renewal needs version 2, with IsRenewAck set")
			acks = nil
		}
		served = append(served, p)
		req.Partitions = append(req.Partitions, wiring.SharePartitionRequest{TopicID: p.TopicID, Partition: p.Partition.Partition, Acks: acks, Acquire: p.acquire, Cached: p.cached})
	}
	for i, result := range session.Fetch(ctx, req) {
		if served[i].AckErr != nil {
			result.AckErr = served[i].AckErr
		}
		served[i].ShareResult = result
	}
}

func (p *sharePart) refuse(err error) {
	if len(p.acks) > 0 {
		p.AckErr = err
	}
	if p.acquire {
		p.Err = err
	}
}

func (s *Server) mayReadTopicID(ctx context.Context, from caller, id brokerkit.TopicID) error {
	tp, err := partitionRef{topicID: id, byID: true}.resolve(s.Node.Metadata())
	if err != nil {
		return err
	}
	return s.require(ctx, from, brokerkit.OpRead, topicResource(tp.Topic))
}

// shareLeader returns the leader and the epoch to put beside a partition's error codes. A broker that
// has been replaced and has not heard by whom names none.
func (s *Server) shareLeader(hints *leaderHints, p sharesession.Partition, codes ...int16) (id, epoch int32) {
	if !slices.Contains(codes, kerr.NotLeaderForPartition.Code) {
		return 0, 0
	}
	id, epoch = hints.leaderOf(s.Node.Metadata(), partitionRef{topicID: p.TopicID, byID: true, partition: p.Partition})
	if id == int32(s.ID) {
		return -1, -1
	}
	return id, epoch
}
