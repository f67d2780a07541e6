package broker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/fetchtag"
)

// The requests of a [jobSource].

// jobFetchMaxBytes is exceeded by a first batch that is larger.
const jobFetchMaxBytes = 4 << 20

// exchange sends the outcomes of jobs, and starts as many new ones as it has slots for. One write stores both.
func (s *jobSource) exchange(outcomes []*job, slots int) {
	req := &kmsg.ShareFetchRequest{MaxRecords: int32(slots), MaxBytes: jobFetchMaxBytes, ShareAcquireMode: strictRecordLimit}
	named := acknowledgements(outcomes, (*job).outcome)
	for partition, header := range s.batches.headers() {
		named.of(partition).UnknownTags.Set(fetchtag.Cached, header)
	}
	sent := time.Now()
	resp := s.send(req, named)
	var acquired, refused []*job
	if resp != nil {
		refused = refusedJobs(resp, outcomes, kerr.InvalidRecordState)
		for _, j := range refusedJobs(resp, outcomes, nil) {
			s.noteUnconfirmed(j)
		}
		for _, j := range outcomes {
			delete(s.held, j.jobKey)
		}
		acquired = s.accept(resp, sent)
	}
	if slots > 0 {
		s.hasJobs = len(acquired) > 0
		s.fetchFailed = resp == nil || s.reportErrors(resp)
	}
	if slots > 0 && !s.hasJobs {
		s.batches = batchCache{} // an idle worker keeps none
	}
	s.start(acquired, slots)

	// A partition takes all of a request's acknowledgements or none, so one lost lock has the rest refused.
	if len(refused) > 1 {
		for _, j := range refused {
			if s.session.router != nil && s.held[j.jobKey] == nil {
				s.send(&kmsg.ShareFetchRequest{}, acknowledgements([]*job{j}, (*job).outcome))
			}
		}
	}
}

// strictRecordLimit is the ShareAcquireMode under which a fetch does not exceed MaxRecords (KIP-1206).
const strictRecordLimit = 1

// renew starts the locks of all its jobs again, and cancels those that have lost theirs.
func (s *jobSource) renew() {
	sent := time.Now()
	resp := s.renewJobs(slices.Collect(maps.Values(s.held)))
	if resp != nil {
		s.expires = time.Time{}
		s.noteLock(resp, sent)
	}
}

func (s *jobSource) renewJobs(jobs []*job) *kmsg.ShareFetchResponse {
	resp := s.send(&kmsg.ShareFetchRequest{IsRenewAck: true}, acknowledgements(jobs, (*job).renewal))
	if resp == nil {
		return nil
	}
	for _, j := range refusedJobs(resp, jobs, nil) {
		switch {
		case s.held[j.jobKey] != j: // a request for an earlier one has failed
		case len(jobs) > 1:
			s.renewJobs([]*job{j})
		default:
			s.lose(j)
		}
	}
	return resp
}

// send returns nil if the request has failed. The session has then closed, and every lock is lost.
func (s *jobSource) send(req *kmsg.ShareFetchRequest, named sharePartitionRequests) *kmsg.ShareFetchResponse {
	ctx, cancel := s.requestContext()
	defer cancel()
	s.session.prepare()
	member := s.session.id
	resp, err := s.session.fetch(ctx, req, named, s.led)
	if err == nil {
		return resp
	}
	if len(s.held) > 0 {
		s.worker.warn("a worker has lost the locks of its jobs", "leader", s.session.leader, "jobs", len(s.held), "err", err)
	}
	if req.MaxRecords > 0 {
		s.startRefundOfUnreceived(member)
	}
	s.collectFinished()
	for _, j := range s.held {
		s.lose(j)
	}
	s.disown(member)
	s.hasJobs = false
	return nil
}

func (s *jobSource) lose(j *job) {
	delete(s.held, j.jobKey)
	j.cancel(ErrLockLost)
	s.noteUnconfirmed(j)
}

// noteLock takes account of locks that began no earlier than sent.
func (s *jobSource) noteLock(resp *kmsg.ShareFetchResponse, sent time.Time) {
	duration := time.Duration(resp.AcquisitionLockTimeoutMillis) * time.Millisecond
	if expires := sent.Add(duration); s.expires.IsZero() || expires.Before(s.expires) {
		s.expires = expires
		s.renewAt = sent.Add(min(duration/3, maxRenewInterval))
	}
}

// accept returns the jobs that a response has acquired, which it then holds.
func (s *jobSource) accept(resp *kmsg.ShareFetchResponse, sent time.Time) (acquired []*job) {
	if len(s.held) == 0 {
		s.expires = time.Time{}
	}
	s.noteLock(resp, sent)
	for _, p := range partitionsOf(resp) {
		if len(p.AcquiredRecords) > 0 {
			acquired = append(acquired, s.batches.jobsOf(s.worker, &p)...)
		}
	}
	for _, j := range acquired {
		if earlier := s.held[j.jobKey]; earlier != nil {
			s.lose(earlier)
		}
		s.held[j.jobKey] = j
	}
	return acquired
}

// reportErrors logs the partitions that need a person, and returns whether any has failed.
func (s *jobSource) reportErrors(resp *kmsg.ShareFetchResponse) (failed bool) {
	var first error
	for _, p := range partitionsOf(resp) {
		err := shareError(p.ErrorCode, p.ErrorMessage)
		if err != nil && first == nil {
			first = fmt.Errorf("take the jobs of partition %d: %w", p.Partition, err)
		}
		if err != nil && !errors.Is(err, kerr.NotLeaderForPartition) && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			s.worker.warn("a worker cannot take a partition's jobs, and will try again", "partition", p.Partition, "err", err)
		}
	}
	s.worker.waits.tried(s.subject, first)
	return first != nil
}

type shareAck = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

// acknowledgements returns one for each job. It sorts the jobs.
func acknowledgements(jobs []*job, ackOf func(*job) shareAck) sharePartitionRequests {
	slices.SortFunc(jobs, func(a, b *job) int { return cmp.Compare(a.offset, b.offset) })
	named := sharePartitionRequests{}
	for _, j := range jobs {
		p := named.of(j.partition)
		ack := ackOf(j)
		if last := len(p.AcknowledgementBatches) - 1; last >= 0 && continues(p.AcknowledgementBatches[last], ack) {
			p.AcknowledgementBatches[last].LastOffset = ack.LastOffset
		} else {
			p.AcknowledgementBatches = append(p.AcknowledgementBatches, ack)
		}
	}
	return named
}

// continues reports whether one acknowledgement can stand for both.
func continues(a, next shareAck) bool {
	untagged := a.UnknownTags.Len() == 0 && next.UnknownTags.Len() == 0
	return untagged && a.LastOffset+1 == next.FirstOffset && a.AcknowledgeTypes[0] == next.AcknowledgeTypes[0]
}

// refusedJobs returns those whose acknowledgements met an error: the given one, or any if that is nil.
func refusedJobs(resp *kmsg.ShareFetchResponse, jobs []*job, only *kerr.Error) (refused []*job) {
	for _, p := range partitionsOf(resp) {
		if p.AcknowledgeErrorCode == 0 || only != nil && p.AcknowledgeErrorCode != only.Code {
			continue
		}
		for _, j := range jobs {
			if j.partition == p.Partition {
				refused = append(refused, j)
			}
		}
	}
	return refused
}
