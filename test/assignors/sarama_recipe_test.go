package assignors

import (
	"github.com/IBM/sarama"

	"github.com/brokerkit/brokerkit/assignor"
)

// saramaStrategy makes an assignor a sarama.BalanceStrategy.
type saramaStrategy struct{ assignor.Assignor }

func (s saramaStrategy) Plan(members map[string]sarama.ConsumerGroupMemberMetadata, topics map[string][]int32) (sarama.BalanceStrategyPlan, error) {
	var g assignor.Group
	for name, partitions := range topics {
		g.Topics = append(g.Topics, assignor.Topic{Name: name, Partitions: int32(len(partitions))})
	}
	for id, meta := range members {
		m := assignor.Member{ID: id, Topics: meta.Topics, UserData: meta.UserData, Owned: map[string][]int32{}, Generation: assignor.NoGeneration}
		if meta.Version >= 2 {
			m.Generation = meta.GenerationID
		}
		for _, owned := range meta.OwnedPartitions {
			m.Owned[owned.Topic] = owned.Partitions
		}
		g.Members = append(g.Members, m)
	}
	plan, err := s.Assign(g)
	out := sarama.BalanceStrategyPlan{}
	for id, share := range plan.Members {
		out[id] = share.Partitions
	}
	return out, err
}

func (saramaStrategy) AssignmentData(string, map[string][]int32, int32) ([]byte, error) {
	return nil, nil
}

func (s saramaStrategy) SupportedProtocols() []sarama.RebalanceProtocol {
	if assignor.IsCooperative(s.Assignor) {
		return []sarama.RebalanceProtocol{sarama.RebalanceProtocolCooperative}
	}
	return []sarama.RebalanceProtocol{sarama.RebalanceProtocolEager}
}
