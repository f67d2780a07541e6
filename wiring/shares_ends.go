package wiring

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/replica"
)

// endTimeout bounds the wait for partitions' leaders, so that one that is down does not use up the
// time of a caller that has more to do for the others.
const endTimeout = 2 * time.Second

// A partitionEnd is where a partition ends for each isolation level.
type partitionEnd struct{ highWatermark, lastStable int64 }

// endCall asks the leader of a key's partition where it ends.
//
//	end        key
//	  result   high watermark i64, last stable offset i64
var endCall = shareCall[share.Key, partitionEnd]{
	kind:    endKind,
	serve:   func(_ context.Context, s *Shares, key share.Key) (partitionEnd, error) { return s.localEnd(key) },
	request: codec[share.Key]{appendShareKey, readShareKey},
	result:  codec[partitionEnd]{appendPartitionEnd, readPartitionEnd},
}

func appendPartitionEnd(b []byte, end partitionEnd) []byte {
	b = kbin.AppendInt64(b, end.highWatermark)
	return kbin.AppendInt64(b, end.lastStable)
}

func readPartitionEnd(r *kbin.Reader) partitionEnd {
	return partitionEnd{highWatermark: r.Int64(), lastStable: r.Int64()}
}

// ends returns the end of each key's partition. It asks each leader once. Any failure
// matches [controller.ErrNoLeader].
func (s *Shares) ends(ctx context.Context, keys []share.Key) ([]partitionEnd, []error) {
	ctx, cancel := context.WithTimeout(ctx, endTimeout)
	defer cancel()
	ends, errs := make([]partitionEnd, len(keys)), make([]error, len(keys))
	sideBySide(len(keys), func(i int) {
		var err error
		if ends[i], err = s.end(ctx, keys[i]); err != nil {
			errs[i] = fmt.Errorf("%w that can tell where it ends: %s", controller.ErrNoLeader, err.Error())
		}
	})
	return ends, errs
}

func (s *Shares) end(ctx context.Context, key share.Key) (partitionEnd, error) {
	cluster := s.cfg.Node.Metadata()
	state, err := partitionByKey(cluster, key)
	if err != nil {
		return partitionEnd{}, err
	}
	leader, err := cluster.Leader(state.TopicPartition)
	switch {
	case err != nil:
		return partitionEnd{}, err
	case leader.ID == s.cfg.ID:
		return s.localEnd(key)
	}
	return endCall.send(ctx, s, leader.Addr, key)
}

// localEnd does not confirm that this broker still leads. A former leader's answer is only lower.
func (s *Shares) localEnd(key share.Key) (partitionEnd, error) {
	state, err := partitionByKey(s.cfg.Node.Metadata(), key)
	if err != nil {
		return partitionEnd{}, err
	}
	p, err := s.cfg.Replicas.Partition(state.TopicPartition)
	if err != nil {
		return partitionEnd{}, err
	}
	if p.TopicID() != key.TopicID {
		return partitionEnd{}, share.ErrUnknownPartition
	}
	stable, err := p.LastStable(replica.AnyEpoch)
	if err != nil {
		return partitionEnd{}, err
	}
	latest, err := p.Latest(replica.AnyEpoch)
	return partitionEnd{highWatermark: latest.Offset, lastStable: stable.Offset}, err
}

func partitionByKey(cluster *controller.Metadata, key share.Key) (brokerkit.PartitionState, error) {
	topic, ok := cluster.TopicByID(key.TopicID)
	if !ok || key.Partition < 0 || int(key.Partition) >= len(topic.Partitions) {
		return brokerkit.PartitionState{}, share.ErrUnknownPartition
	}
	return topic.Partitions[key.Partition], nil
}
