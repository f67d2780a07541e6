package coordinatorcore

import (
	"fmt"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// leaveConsumerGroup is [Shard.Leave] for a consumer group. It is how an administrator removes a
// static member, whose partitions would otherwise wait for its session to end.
func (s *Shard) leaveConsumerGroup(g *group, leavers []Leaver, reply func([]error, error)) {
	errs := make([]error, len(leavers))
	var ids []string
	leaving := make(map[string]bool)
	for i, l := range leavers {
		switch id, err := g.consumer.Identify(l.MemberID, l.InstanceID); {
		case err != nil:
			errs[i] = err
		case leaving[id]:
			errs[i] = ErrUnknownMember
		default:
			leaving[id] = true
			ids = append(ids, id)
		}
	}
	changes := g.consumer.Remove(s.consumerEnv(), ids...)
	s.Submit(&write{Entity: g, Changes: consumerChanges(changes), Done: func(err error) {
		if err == nil && len(ids) > 0 && g.consumer != nil {
			s.transitions = append(s.transitions, Transition{g.summary(), g.consumer.Len(), fmt.Sprintf("%.255s left", ids[len(ids)-1])})
		}
		shard.ReplyWith(reply, errs)(err)
	}})
}
