package server

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// WriteTxnMarkers, versions 1 and 2.
//
// It ends transactions in partitions. Our coordinators have a call of their own for that, so it comes
// only from a tool that aborts a transaction which hangs.
//
//   - KIP-98: the request.
//   - KIP-664: its use by tools.
//   - KIP-1228: the transaction version, from version 2.
var writeTxnMarkersAPI = api{
	key:        kmsg.WriteTxnMarkers.Int16(),
	minVersion: 1,
	maxVersion: 2,
	layout:     schema.ParseLayout("[ 11 [ s ( 4 ) ] 4 1@2- ]"),
	access:     checkedByHandler,
	serve:      handle((*Server).writeTxnMarkers),
}

// markerTimeout bounds the wait for a request's markers to be committed, as Kafka's default
// request.timeout.ms does.
const markerTimeout = 30 * time.Second

// A markerWrite is one marker for one partition, and the place in the response for its outcome.
type markerWrite struct {
	marker record.Marker
	opts   replica.MarkerOptions
	topic  string
	result *kmsg.WriteTxnMarkersResponseMarkerTopicPartition
}

func (s *Server) writeTxnMarkers(ctx context.Context, from caller, req *kmsg.WriteTxnMarkersRequest, resp *kmsg.WriteTxnMarkersResponse) {
	var denied error
	if !s.allows(ctx, from, brokerkit.OpAlter, clusterResource) {
		denied = s.require(ctx, from, brokerkit.OpClusterAction, clusterResource)
	}
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	for _, m := range req.Markers {
		answer, writes := planMarker(m)
		resp.Markers = append(resp.Markers, answer)
		inParallel(len(writes), func(i int) {
			err := denied
			if err == nil {
				err = s.writeMarker(ctx, writes[i])
			}
			if err == nil {
				s.burstLogger.Log(slog.LevelInfo, "an operator ended a transaction in one partition", "",
					"topic", writes[i].topic, "partition", writes[i].result.Partition, "producer_id", m.ProducerID, "commit", m.Committed,
					"principal", truncateName(from.principal), "from", from.host)
			}
			writes[i].result.ErrorCode = s.errorCode(err)
		})
	}
}

// planMarker returns the answer for one marker, and the writes that are to fill it in.
func planMarker(m kmsg.WriteTxnMarkersRequestMarker) (answer kmsg.WriteTxnMarkersResponseMarker, writes []markerWrite) {
	marker := record.Marker{ProducerID: m.ProducerID, ProducerEpoch: m.ProducerEpoch, Commit: m.Committed, CoordinatorEpoch: m.CoordinatorEpoch}
	opts := replica.MarkerOptions{EpochBumped: m.TransactionVersion >= 2}
	answer.ProducerID = m.ProducerID
	for _, t := range m.Topics {
		results := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(t.Partitions))
		answer.Topics = append(answer.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: results})
		for i, partition := range t.Partitions {
			results[i].Partition = partition
			writes = append(writes, markerWrite{marker, opts, t.Topic, &results[i]})
		}
	}
	return answer, writes
}

func (s *Server) writeMarker(ctx context.Context, w markerWrite) error {
	if err := s.Transactions.CheckFormat(); err != nil {
		return err
	}
	if err := s.refuseWhileImporting(w.topic); err != nil {
		return err
	}
	partition, err := s.partitionNamed(w.topic, w.result.Partition)
	switch {
	case err != nil:
		return err
	case w.topic == topicname.Offsets: // whose coordinator settles the offsets in the transaction
		return s.Groups.WriteMarker(ctx, w.result.Partition, w.marker, coordinator.MarkerOptions(w.opts))
	}
	return partition.WriteMarker(ctx, w.marker, w.opts)
}
