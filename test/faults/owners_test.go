package faults

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/history"
)

const ownersGroup = "owners"

// owner is a member of a KIP-848 group that reads nothing, and records what each heartbeat proves.
// It stays with a coordinator for as long as that answers, and is slow to give partitions up.
type owner struct {
	*load
	line     *line
	id       string
	instance *string
	epoch    int32
	// owned has what it reports as owned, and whether each is still assigned to it.
	owned map[topicPartition]bool
}

type topicPartition struct {
	topic     [16]byte
	partition int32
}

// streamAt returns nil if the partition has yet to be registered, or has been deleted.
func (l *load) streamAt(p topicPartition) *stream {
	for _, s := range l.live() {
		if s.id == p.topic && s.partition == p.partition {
			return s
		}
	}
	return nil
}

// ownPartitions runs one member after another. Those of the first series are static.
func (l *load) ownPartitions(series int) {
	conn := line{node: l.nodes[0]}
	defer conn.close()
	for n := 0; sleep(l.ctx, heartbeatInterval); n++ {
		o := &owner{load: l, line: &conn, id: fmt.Sprint("owner", series, ".", n), owned: map[topicPartition]bool{}}
		if series == 0 {
			o.instance = new("static")
		}
		o.takePart()
	}
}

// takePart returns once the member has been removed, has left, or has fallen silent.
func (o *owner) takePart() {
	for pause := time.Duration(0); sleep(o.ctx, pause); {
		o.giveUpSome()
		err := o.heartbeat()
		switch {
		case errors.Is(err, kerr.UnknownMemberID), errors.Is(err, kerr.FencedMemberEpoch), errors.Is(err, kerr.FencedInstanceID):
			o.note("%s was removed: %v", o.id, err)
			return
		case errors.Is(err, kerr.UnreleasedInstanceID):
			pause = heartbeatInterval
		case err != nil:
			o.turn(o.line)
			pause = 40 * time.Millisecond
		case rand.IntN(25) == 0 && len(o.owed()) == 0: // or recovery would wait for its session to end
			if rand.IntN(4) > 0 {
				o.leave()
			}
			return
		default:
			pause = heartbeatInterval
		}
	}
}

func (o *owner) giveUpSome() {
	for p, assigned := range o.owned {
		if !assigned && rand.IntN(2) == 0 {
			o.recordAbout(p, history.Event{Kind: history.Revoked})
			delete(o.owned, p)
		}
	}
}

func (o *owner) recordAbout(p topicPartition, e history.Event) {
	if s := o.streamAt(p); s != nil {
		e.Log, e.Group, e.Client, e.Generation = s.String(), ownersGroup, o.id, o.epoch
		o.record(e)
	}
}

// heartbeat sends every field, so that the answer has the whole assignment.
func (o *owner) heartbeat() error {
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: ownersGroup, MemberID: o.id, MemberEpoch: o.epoch, InstanceID: o.instance,
		RebalanceTimeoutMillis: int32(memberTimeout.Milliseconds()),
		SubscribedTopicNames:   []string{kept.name, aged.name, keyed.name, doomed.name},
		Topics:                 o.report(),
	}
	began := o.history.Now()
	resp, err := ask[*kmsg.ConsumerGroupHeartbeatResponse](o.line, req)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return err
	}
	if resp.Assignment == nil {
		err = fmt.Errorf("%s sent every field, and was given no assignment", o.id)
		o.fail(err)
		return err
	}
	o.epoch = resp.MemberEpoch
	for p := range o.owned {
		o.owned[p] = false
	}
	for _, t := range resp.Assignment.Topics {
		for _, partition := range t.Partitions {
			o.owned[topicPartition{t.TopicID, partition}] = true
		}
	}
	for p, assigned := range o.owned {
		o.recordAbout(p, history.Event{Kind: history.Owned, Began: began, Revoking: !assigned})
	}
	return nil
}

// report never returns nil, which would mean that nothing has changed.
func (o *owner) report() []kmsg.ConsumerGroupHeartbeatRequestTopic {
	byTopic := map[[16]byte]kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for p := range o.owned {
		byTopic[p.topic] = kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: p.topic, Partitions: append(byTopic[p.topic].Partitions, p.partition)}
	}
	return slices.AppendSeq([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, maps.Values(byTopic))
}

func (o *owner) leave() {
	const leaving, leavingForNow = -1, -2
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: ownersGroup, MemberID: o.id, MemberEpoch: leaving, InstanceID: o.instance, RebalanceTimeoutMillis: -1,
	}
	if o.instance != nil {
		req.MemberEpoch = leavingForNow
	}
	_, _ = ask[*kmsg.ConsumerGroupHeartbeatResponse](o.line, req) // if it is lost, the session ends
}
