package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/test/internal/history"
	"github.com/brokerkit/brokerkit/test/internal/netns"
)

// directGroup names a group with no members. There is a new one every so often.
func (l *load) directGroup() string {
	const commitsInEach = 40
	return fmt.Sprint("direct", l.directCommits.Load()/commitsInEach)
}

// commitDirectly commits to whichever broker will take it. It finds a new coordinator
// sooner than a group's members do, while the old one may still be answering.
func (l *load) commitDirectly() {
	conn := line{node: l.nodes[0]}
	defer conn.close()
	for offset := int64(1); sleep(l.ctx, 50*time.Millisecond); offset++ {
		e := history.Event{
			Kind: history.Doubted, Log: dirName(kept.name, 0), Client: fmt.Sprint("broker ", conn.node.id),
			Group: l.directGroup(), Began: l.history.Now(), Offset: offset,
		}
		resp, err := ask[*kmsg.OffsetCommitResponse](&conn, &kmsg.OffsetCommitRequest{Version: 5, Group: e.Group, Generation: -1,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: kept.name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}}})
		if err == nil && resp.Topics[0].Partitions[0].ErrorCode == 0 {
			e.Kind = history.Committed
			l.directCommits.Add(1)
		} else {
			l.turn(&conn)
		}
		l.record(e)
	}
}

// audit keeps asking one broker, deposed or not, for the groups' committed offsets.
func (l *load) audit(n *node) {
	conn := line{node: n}
	defer conn.close()
	var topics []kmsg.OffsetFetchRequestGroupTopic
	for _, t := range lasting {
		topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, Partitions: []int32{0, 1, 2}[:t.partitions]})
	}
	for sleep(l.ctx, 100*time.Millisecond) {
		req := &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{
			{Group: l.directGroup(), Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: kept.name, Partitions: []int32{0}}}},
		}}
		for _, group := range groups {
			req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: group, Topics: topics})
		}
		e := history.Event{Kind: history.Fetched, Client: fmt.Sprint("broker ", n.id), Began: l.history.Now()}
		resp, err := ask[*kmsg.OffsetFetchResponse](&conn, req)
		if err != nil {
			continue
		}
		for _, g := range resp.Groups {
			for _, t := range g.Topics {
				for _, p := range t.Partitions {
					if g.ErrorCode == 0 && p.ErrorCode == 0 {
						e.Group, e.Log, e.Offset = g.Group, dirName(t.Topic, p.Partition), p.Offset
						l.record(e)
					}
				}
			}
		}
	}
}

// deposeCoordinator pauses a coordinator, or cuts it off from all but the clients, until
// another has taken some commits.
func (a *attempt) deposeCoordinator() error {
	old, err := a.awaitCoordinator(nil)
	if err != nil {
		return err
	}
	a.note("the coordinator is broker %d", old.id)
	release, err := a.holdBack(old)
	if err != nil {
		return err
	}
	_, err = a.awaitCoordinator(old)
	enough := a.directCommits.Load() + 5
	if err == nil {
		err = a.await("commits to the next coordinator", func(context.Context) error {
			if a.directCommits.Load() < enough {
				return errors.New("there are too few")
			}
			return nil
		})
	}
	return errors.Join(err, release())
}

func (a *attempt) holdBack(n *node) (release func() error, err error) {
	if !a.hot {
		return func() error {
			n.thaw()
			return nil
		}, n.freeze()
	}
	links := a.linksToStore([]*node{n})
	for _, other := range a.nodes {
		links = append(links, netns.Link{From: n.host.Addr, To: other.host.Addr}, netns.Link{From: other.host.Addr, To: n.host.Addr})
	}
	return a.network.Cut(links...)
}

// awaitCoordinator waits until the direct group has a coordinator other than the one given.
func (l *load) awaitCoordinator(not *node) (found *node, err error) {
	asked := l.nodes[slices.IndexFunc(l.nodes, func(n *node) bool { return n != not })]
	partition := coordinator.PartitionFor(l.directGroup(), offsetsPartitions)
	err = l.await("a coordinator", func(context.Context) error {
		md, err := asked.metadata()
		if err != nil {
			return err
		}
		leader := placeOf(md, l.streamsOf(offsets)[partition]).Leader
		if leader < 1 || l.nodes[leader-1] == not {
			return fmt.Errorf("the leader is %d", leader)
		}
		found = l.nodes[leader-1]
		return nil
	})
	return found, err
}
