package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// describeShareGroups also returns what it could not find out about each group.
func (s *session) describeShareGroups(ctx context.Context, names []string) (groups []groupDescription, failed cli.Errors, err error) {
	if len(names) == 0 {
		return nil, nil, nil
	}
	described, err := s.admin.DescribeShareGroups(ctx, names...)
	if err != nil {
		return nil, nil, err
	}
	offsets, err := s.admin.DescribeShareGroupOffsets(ctx, names...)
	if err != nil {
		return nil, nil, err
	}
	ends := s.endsOfShared(ctx, offsets)
	for _, g := range described.Sorted() {
		if err := cmp.Or(g.Err, offsets[g.GroupID].Err); err != nil {
			failed = append(failed, refusal("group "+g.GroupID, err, ""))
			continue
		}
		d, unknown := describeShareGroup(g, offsets[g.GroupID].Offsets, ends)
		groups = append(groups, d)
		failed = append(failed, unknown...)
	}
	return groups, failed, nil
}

// endsOfShared returns those ends that it can. The lag does not depend on them.
func (s *session) endsOfShared(ctx context.Context, groups kadm.DescribedShareGroupsOffsets) kadm.ListedOffsets {
	var topics kadm.TopicsSet
	for _, g := range groups {
		for topic := range g.Offsets {
			topics.Add(topic)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	ends, _ := s.admin.ListEndOffsets(ctx, topics.Topics()...)
	return ends
}

func describeShareGroup(g kadm.DescribedShareGroup, offsets kadm.ShareOffsets, ends kadm.ListedOffsets) (d groupDescription, unknown []error) {
	d = groupDescription{
		Name: g.GroupID, Type: shareGroup, State: g.GroupState, Assignor: g.Assignor, Coordinator: g.Coordinator.NodeID,
		Members: []member{}, Partitions: []partitionLag{},
	}
	readers := map[partition][]string{}
	for _, m := range g.Members {
		d.Members = append(d.Members, member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost})
		m.Assignment.Each(func(topic string, number int32) {
			tp := partition{Topic: topic, Partition: number}
			readers[tp] = append(readers[tp], m.MemberID)
		})
	}
	byPartition := shareOffsetsByPartition(offsets)
	for _, tp := range sortedPartitions(byPartition) {
		o := byPartition[tp]
		p := partitionLag{Topic: tp.Topic, Partition: tp.Partition, MemberIDs: readers[tp]}
		if o.Err == nil {
			p.Offset = unlessNegative(o.StartOffset)
			p.Lag = unlessNegative(o.Lag)
		} else {
			unknown = append(unknown, unknownLag(g.GroupID, tp, o.Err))
		}
		if end, ok := ends.Lookup(tp.Topic, tp.Partition); ok && end.Err == nil {
			p.EndOffset = &end.Offset
		}
		d.Partitions = append(d.Partitions, p)
	}
	d.Lag = totalLag(d.Partitions)
	return d, unknown
}

func shareOffsetsByPartition(offsets kadm.ShareOffsets) map[partition]kadm.ShareOffset {
	byPartition := map[partition]kadm.ShareOffset{}
	for topic, partitions := range offsets {
		for number, o := range partitions {
			byPartition[partition{Topic: topic, Partition: number}] = o
		}
	}
	return byPartition
}

// shareTables returns a share group's partitions and its members apart, since a partition can have many.
func (g groupDescription) shareTables() (partitions, members [][]string) {
	assigned := map[string]int{}
	partitions = [][]string{{"TOPIC", "PARTITION", "START-OFFSET", "LOG-END-OFFSET", "LAG", "MEMBERS"}}
	for _, l := range g.Partitions {
		partitions = append(partitions, append(l.cells(), fmt.Sprint(len(l.MemberIDs))))
		for _, id := range l.MemberIDs {
			assigned[id]++
		}
	}
	members = [][]string{{"CONSUMER-ID", "HOST", "CLIENT-ID", "PARTITIONS"}}
	for _, m := range g.Members {
		members = append(members, []string{m.ID, m.Host, m.ClientID, fmt.Sprint(assigned[m.ID])})
	}
	return partitions, members
}

// startOffsets returns a share group's start offsets, which are nil where it has yet to choose one.
// A group that does not exist has none.
func (s *session) startOffsets(ctx context.Context, group string) (map[partition]*int64, error) {
	described, err := s.admin.DescribeShareGroupOffsets(ctx, group)
	err = cmp.Or(err, described.Error())
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, refusal("group "+group, err, "")
	}
	offsets := map[partition]*int64{}
	for tp, o := range shareOffsetsByPartition(described[group].Offsets) {
		if o.Err != nil {
			return nil, refusal(fmt.Sprintf("group %s in %s", group, tp), o.Err, "")
		}
		offsets[tp] = unlessNegative(o.StartOffset)
	}
	return offsets, nil
}

func (s *session) setStartOffsets(ctx context.Context, group string, offsets kadm.Offsets) error {
	altered, err := s.admin.AlterShareGroupOffsets(ctx, group, offsets)
	return refusal("group "+group, cmp.Or(err, altered.Error()), "")
}
