package server

import (
	"context"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// AlterReplicaLogDirs, versions 1 to 2.
//
// It asks for replicas to be in a directory. A broker has only one, so that is either true already or
// refused. kafka-reassign-partitions sends it for a plan that names directories, as its own rollback
// file does.
//
//   - KIP-113: the request.
var alterReplicaLogDirsAPI = api{
	key:        kmsg.AlterReplicaLogDirs.Int16(),
	minVersion: 1,
	maxVersion: 2,
	layout:     schema.ParseLayout("[ s [ s ( 4 ) ] ]"),
	access:     checkedByHandler,
	serve:      handle((*Server).alterReplicaLogDirs),
}

func (s *Server) alterReplicaLogDirs(ctx context.Context, from caller, req *kmsg.AlterReplicaLogDirsRequest, resp *kmsg.AlterReplicaLogDirsResponse) {
	denied := s.require(ctx, from, brokerkit.OpAlter, clusterResource)
	topicIndex := map[string]int{}
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			if _, listed := topicIndex[t.Topic]; !listed {
				topicIndex[t.Topic] = len(resp.Topics)
				resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic})
			}
			answer := &resp.Topics[topicIndex[t.Topic]]
			for _, partition := range t.Partitions {
				code := s.errorCode(denied)
				if denied == nil {
					code = s.replicaDirCode(dir.Dir, brokerkit.TopicPartition{Topic: t.Topic, Partition: partition})
				}
				answer.Partitions = append(answer.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: partition, ErrorCode: code})
			}
		}
	}
}

func (s *Server) replicaDirCode(dir string, tp brokerkit.TopicPartition) int16 {
	if filepath.Clean(dir) != filepath.Clean(s.Dir) {
		return kerr.LogDirNotFound.Code
	}
	if _, err := s.Replicas.Partition(tp); err == nil {
		return 0
	}
	if _, exists := s.Node.Metadata().Partition(tp); !exists {
		return kerr.UnknownTopicOrPartition.Code
	}
	return kerr.ReplicaNotAvailable.Code // the tool asks again until a reassignment has made it
}
