package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/broker/internal/sharesession"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/wiring"
)

// ShareFetch, versions 1 and 2.
//
// It acknowledges a share group's records and acquires more, and waits for some if there are none. Like
// a Fetch's, its response refers to regions of the log's files, and has its own encoder.
//
//   - KIP-932: the request. Package sharesession explains its sessions.
//   - KIP-1206: a strict limit on the records, from version 2.
//   - KIP-1222: renewals, from version 2.
//   - Package fetchtag has the fields that only a queue's workers send.
//
// Even a brief wait is not served inline, or a consumer that had hung up would use up a delivery.
var shareFetchAPI = api{
	key:                kmsg.ShareFetch.Int16(),
	minVersion:         1,
	maxVersion:         2,
	layout:             schema.ParseLayout("s s 24 2@2- [ 16 [ 4 [ 16 b ] ] ] [ 16 ( 4 ) ]"), // a type takes a byte, decoded too
	items:              schema.Partitions(),
	access:             checkedByHandler,
	cancelOnDisconnect: true,
	serve:              (*Server).shareFetch,
}

// The values of ShareAcquireMode.
const (
	batchOptimized = 0
	recordLimit    = 1
)

// shareFetch takes ctx for the life of the connection.
func (s *Server) shareFetch(ctx context.Context, c *call, out *output) error {
	req := c.request.(*kmsg.ShareFetchRequest)
	c.request = nil
	resp, pause := s.serveShareFetch(ctx, c.caller, req)
	if err := c.memory.Err(); err != nil {
		return err
	}
	c.usage.chargeFetch(resp.bytes())
	resp.throttleMillis = max(c.usage.throttleMillis()-int32(pause.Milliseconds()), 0)
	size := s.encodeShareFetch(c.caller, resp, out)
	defer out.resetAndShrink(size)
	held := out.cost(size)
	c.memory.ShrinkTo(held)
	if err := c.memory.Grow(held-c.memory.Size(), true); err != nil {
		return err
	}
	if pause > 0 {
		syncx.Sleep(ctx, pause)
	}
	return out.sendBody(c.correlationID, true)
}

// serveShareFetch also returns how long to pause before answering, where the client would otherwise spin.
func (s *Server) serveShareFetch(ctx context.Context, from caller, req *kmsg.ShareFetchRequest) (_ shareFetchResponse, pause time.Duration) {
	named := fetchedParts(req, s.unrestricted(from))
	key, err := s.shareMember(ctx, from, req.GroupID, req.MemberID)
	if err == nil {
		err = checkShareFetch(req, named)
	}
	var session *wiring.ShareSession
	var fetched []sharesession.Partition
	added := slicex.Map(named, func(p sharePart) sharesession.Partition { return p.Partition })
	switch {
	case err != nil:
	case req.ShareSessionEpoch == sharesession.OpeningEpoch:
		session, fetched, err = s.shareSessions.Open(ctx, key, added)
	case req.ShareSessionEpoch == sharesession.ClosingEpoch:
		var end func()
		if session, end, err = s.shareSessions.Finish(key); err == nil {
			defer end()
		}
	default:
		session, fetched, err = s.shareSessions.Continue(key, req.ShareSessionEpoch, added, forgottenPartitions(req))
	}
	wait := millis(req.MaxWaitMillis)
	if errors.Is(err, sharesession.ErrLimit) {
		pause = min(wait, maxFetchPause)
	}
	if req.IsRenewAck {
		fetched = nil
	}
	maxBytes := min(int(req.MaxBytes), s.limits.FetchMaxBytes)
	var quotaWait time.Duration
	if len(fetched) > 0 {
		maxBytes, quotaWait = from.usage.fetchAllowance(maxBytes)
	}
	if err != nil || !from.memory.Spend(sessionPartitionCost*int64(len(fetched))) {
		return shareFetchResponse{err: err}, pause
	}

	if from.memory.IsScarce() { // as for a Fetch
		pause = min(wait, maxFetchPause)
		wait = 0
	}
	if quotaWait > 0 { // its acknowledgements still count, and no lock runs while it waits
		pause = min(quotaWait, maxFetchPause)
		fetched = nil
		wait = 0
	}
	parts := mergeShareParts(named, fetched)
	s.deliver(ctx, from, session, wiring.ShareRequest{
		MaxRecords: int(req.MaxRecords), Strict: req.ShareAcquireMode == recordLimit,
		MaxBytes: maxBytes, MinBytes: min(int(req.MinBytes), maxBytes),
		MaxWait: wait, StopWaiting: from.memory.Account().Yield(), WaitOnly: fetchtag.Has(&req.UnknownTags, fetchtag.WaitOnly),
	}, parts, req.IsRenewAck)
	if slices.ContainsFunc(parts, func(p sharePart) bool { return p.Acquired != nil }) {
		pause = 0
	}
	parts = slices.DeleteFunc(parts, func(p sharePart) bool { return !p.named && p.Err == nil && p.Acquired == nil })
	return shareFetchResponse{lockDuration: session.LockDuration(), parts: parts}, pause
}

func checkShareFetch(req *kmsg.ShareFetchRequest, named []sharePart) error {
	switch {
	case req.ShareAcquireMode != batchOptimized && req.ShareAcquireMode != recordLimit:
		return refuse(kerr.InvalidRequest, "%d is not an acquire mode", req.ShareAcquireMode)
	case req.IsRenewAck && (req.MaxBytes != 0 || req.MinBytes != 0 || req.MaxRecords != 0 || req.MaxWaitMillis != 0):
		return refuse(kerr.InvalidRequest, "with IsRenewAck, MaxBytes, MinBytes, MaxRecords and MaxWaitMs must be 0")
	case req.ShareSessionEpoch == sharesession.OpeningEpoch && slices.ContainsFunc(named, func(p sharePart) bool { return len(p.acks) > 0 }):
		return refuse(kerr.InvalidRequest, "the request that opens a share session cannot acknowledge")
	}
	return nil
}

// fetchedParts takes an acknowledgement's tags only from a client that may do everything, as a queue's worker
// may: causes take memory, refunds get round the delivery limit, and late ones end the locks of others.
func fetchedParts(req *kmsg.ShareFetchRequest, unrestricted bool) (parts []sharePart) {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			part := sharePart{Partition: sharesession.Partition{TopicID: t.TopicID, Partition: p.Partition}, named: true}
			part.cached = fetchtag.Value(&p.UnknownTags, fetchtag.Cached)
			for _, b := range p.AcknowledgementBatches {
				ack := wiring.ShareAck{First: b.FirstOffset, Last: b.LastOffset, Types: b.AcknowledgeTypes}
				if unrestricted {
					ack.Cause = string(fetchtag.Value(&b.UnknownTags, fetchtag.Cause))
					ack.Refund = fetchtag.Has(&b.UnknownTags, fetchtag.Refund)
					ack.Late = fetchtag.Has(&b.UnknownTags, fetchtag.Late)
					ack.FormerMember = string(fetchtag.Value(&b.UnknownTags, fetchtag.Late))
					ack.Unreceived = fetchtag.Has(&b.UnknownTags, fetchtag.Unreceived)
				}
				part.acks = append(part.acks, ack)
			}
			parts = append(parts, part)
		}
	}
	return parts
}

func forgottenPartitions(req *kmsg.ShareFetchRequest) (forgotten []sharesession.Partition) {
	for _, t := range req.ForgottenTopicsData {
		for _, p := range t.Partitions {
			forgotten = append(forgotten, sharesession.Partition{TopicID: t.TopicID, Partition: p})
		}
	}
	return forgotten
}
