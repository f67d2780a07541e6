package coordinatorcore

import (
	"fmt"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// UsesConsumerProtocol reports whether the caller is a member of a consumer group that sends
// consumer heartbeats.
func (s *Shard) UsesConsumerProtocol(who Membership) bool {
	g := s.groups[who.Group]
	if g == nil || g.consumer == nil {
		return false
	}
	_, classic, err := g.consumer.Standing(who.MemberID)
	return err == nil && !classic
}

// CheckOffsetReader refuses a caller that claims to be in a consumer group, unless it is a member
// and has its present epoch. Other groups let anyone read.
func (s *Shard) CheckOffsetReader(who Membership) error {
	g := s.groups[who.Group]
	if g == nil || g.consumer == nil {
		return nil
	}
	switch epoch, classic, err := g.consumer.Standing(who.MemberID); {
	case err != nil:
		return err
	case epoch == who.Generation:
		return nil
	case classic:
		return ErrIllegalGeneration
	default:
		return fmt.Errorf("%w: it is %d, and the member's is %d", consumercore.ErrStaleEpoch, who.Generation, epoch)
	}
}
