package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Late acknowledgements
//
// A last attempt that nobody answers for makes its job a dead letter, since the job may have killed its worker.
// So a worker that loses the lock of one tells the partition's current leader: the outcome if there is one,
// and otherwise that the attempt is not to count. Package sharepartitioncore says how the leader waits for that.

// abandonDelay is how long a stopping broker waits for last attempts before it has them refunded.
const abandonDelay = maxConsumerDrainWait / 2

// isLastAttempt reports whether a job becomes a dead letter unless this attempt succeeds or is refunded.
func (w *worker) isLastAttempt(j *job) bool {
	group := w.groupSettings()
	return group.DeadLetterTopic != "" && j.attempt >= int(group.DeliveryLimit)
}

// noteUnconfirmed takes a job that its session cannot answer for, or may not have.
func (s *jobSource) noteUnconfirmed(j *job) {
	if s.worker.isLastAttempt(j) {
		s.unconfirmed[j.jobKey] = j
	}
}

// disown lets late acknowledgements end the locks of a session that will acquire no more jobs.
func (s *jobSource) disown(member string) {
	for _, j := range s.unconfirmed {
		if j.formerMember == "" {
			j.formerMember = member
		}
	}
}

// abandonLastAttempts is for handlers that are about to outlast their broker.
func (s *jobSource) abandonLastAttempts() {
	for _, j := range s.held {
		if s.worker.isLastAttempt(j) {
			s.lose(j)
		}
	}
	s.disown(s.session.id)
}

// startLateAcks answers for the unconfirmed jobs in the background.
func (s *jobSource) startLateAcks() {
	if len(s.unconfirmed) == 0 {
		return
	}
	for _, acks := range acknowledgements(slices.Collect(maps.Values(s.unconfirmed)), (*job).lateAck) {
		s.worker.lateAcks.Go(func() { s.worker.sendLateAcks(acks) })
	}
	clear(s.unconfirmed)
}

func (j *job) lateAck() shareAck {
	ack := j.refundAck()
	if j.finishedInTime {
		ack = j.outcome()
	}
	ack.UnknownTags.Set(fetchtag.Late, []byte(j.formerMember))
	return ack
}

// sendLateAcks tries until one partition's acknowledgements are stored, or the worker has stopped a while ago.
func (w *worker) sendLateAcks(acks *kmsg.ShareFetchRequestTopicPartition) {
	var giveUpAt time.Time
	pause := syncx.Backoff{Min: firstJobPause, Max: retryPause}
	for {
		err := w.tryLateAcks(acks)
		if err == nil || errors.Is(err, controller.ErrUnknownTopic) {
			return
		}
		if giveUpAt.IsZero() && w.ctx.Err() != nil {
			giveUpAt = time.Now().Add(workRequestTimeout)
		}
		expired := !giveUpAt.IsZero() && time.Now().After(giveUpAt)
		if expired || !pause.Wait(w.broker.ctx, nil) {
			w.warn("a worker has stopped before it could answer for last attempts, whose jobs may become dead letters", "partition", acks.Partition, "err", err)
			return
		}
	}
}

func (w *worker) tryLateAcks(acks *kmsg.ShareFetchRequestTopicPartition) error {
	topic, exists := w.broker.node.Metadata().TopicByID(w.topicID)
	if !exists {
		return controller.ErrUnknownTopic
	}
	leader := topic.Partitions[acks.Partition].Leader
	resp, err := w.acknowledgeInNewSession(leader, sharePartitionRequests{acks.Partition: acks})
	if err != nil {
		return err
	}
	answers := partitionsOf(resp)
	if len(answers) != 1 {
		return fmt.Errorf("broker %d answered for %d partitions, and was asked about one", leader, len(answers))
	}
	return shareError(answers[0].AcknowledgeErrorCode, answers[0].AcknowledgeErrorMessage)
}

func (w *worker) acknowledgeInNewSession(leader brokerkit.BrokerID, acks sharePartitionRequests) (*kmsg.ShareFetchResponse, error) {
	ctx, cancel := context.WithTimeout(w.broker.ctx, workRequestTimeout)
	defer cancel()
	session := shareSession{worker: w, leader: leader}
	defer session.close()
	// The request that opens a session cannot acknowledge.
	if _, err := session.fetch(ctx, &kmsg.ShareFetchRequest{}, sharePartitionRequests{}, nil); err != nil {
		return nil, err
	}
	return session.fetch(ctx, &kmsg.ShareFetchRequest{}, acks, nil)
}
