package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

type partition = brokerkit.TopicPartition

func sortedPartitions[V any](m map[partition]V) []partition {
	return slices.SortedFunc(maps.Keys(m), partition.Compare)
}

// A selection maps topics to some of their partitions, or to nil for all.
type selection map[string][]int32

// parseSelection reads arguments of the form TOPIC or TOPIC:0,1,2.
func parseSelection(args []string) (selection, error) {
	chosen := selection{}
	for _, arg := range args {
		topic, list, some := strings.Cut(arg, ":")
		if _, twice := chosen[topic]; twice {
			return nil, cli.Usagef("the topic %q is named twice; list its partitions together, as in %[1]s:0,1", topic)
		}
		chosen[topic] = nil
		for number := range strings.SplitSeq(list, ",") {
			n, err := strconv.ParseUint(number, 10, 31)
			if topic == "" || some && err != nil {
				return nil, cli.Usagef("%q is not TOPIC or TOPIC:PARTITION[,...]", arg)
			}
			if some {
				chosen[topic] = append(chosen[topic], int32(n))
			}
		}
	}
	return chosen, nil
}

func (sel selection) topics() []string { return slices.Sorted(maps.Keys(sel)) }

func (sel selection) wholeTopics() bool {
	return !slices.ContainsFunc(sel.topics(), func(topic string) bool { return sel[topic] != nil })
}

// partitions describes those selected, which must exist. An empty selection is every one.
func (s *session) partitions(ctx context.Context, sel selection) (map[partition]kadm.PartitionDetail, error) {
	m, err := s.metadata(ctx, sel.topics()...)
	if err != nil {
		return nil, err
	}
	found := map[partition]kadm.PartitionDetail{}
	for _, t := range m.Topics.Sorted() {
		numbers := sel[t.Topic]
		if numbers == nil {
			numbers = t.Partitions.Numbers()
		}
		for _, n := range numbers {
			p, ok := t.Partitions[n]
			if !ok {
				return nil, noSuchPartition(t.Topic, n, len(t.Partitions))
			}
			found[partition{Topic: t.Topic, Partition: n}] = p
		}
	}
	return found, nil
}

func noSuchPartition(topic string, n int32, count int) error {
	return fmt.Errorf("topic %s has no partition %d: its last is %d", topic, n, count-1)
}
