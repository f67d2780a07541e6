package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/balance"
)

// A throttle is a rate on each broker, and lists in each topic of the replicas it applies to.
const (
	leaderRate   = "leader.replication.throttled.rate"
	followerRate = "follower.replication.throttled.rate"
	leaderList   = "leader.replication.throttled.replicas"
	followerList = "follower.replication.throttled.replicas"
)

// byteRate is a flag in bytes a second.
type byteRate int64

func (r *byteRate) String() string { return strconv.FormatInt(int64(*r), 10) }
func (r *byteRate) Type() string   { return "bytes" }

func (r *byteRate) Set(text string) error {
	text = strings.TrimSuffix(strings.ToLower(text), "/s")
	number := strings.TrimRightFunc(text, unicode.IsLetter)
	unit := map[string]float64{
		"": 1, "b": 1, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
	}[text[len(number):]]
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	n *= unit
	if err != nil || n < 1 || n > 1e15 {
		return errors.New("it must be a number of bytes above zero, such as 1000000, 50MB or 1GiB")
	}
	*r = byteRate(n)
	return nil
}

// setThrottle sets the rate on the brokers, and adds the plan's replicas to the topics' lists of throttled
// replicas. It keeps what is in the lists, which another plan may be using. Any present replica may come
// to lead, so all are throttled as leaders.
func (s *session) setThrottle(ctx context.Context, rate byteRate, plan balance.Assignment, current map[partition]kadm.PartitionDetail, brokers []int32) error {
	sel := selectionOf(plan)
	configs, err := s.topicSettings(ctx, sel.topics()...)
	if err != nil {
		return err
	}
	for topic, numbers := range sel {
		lists := map[string][]string{}
		for _, n := range numbers {
			tp := partition{Topic: topic, Partition: n}
			for _, id := range current[tp].Replicas {
				lists[leaderList] = append(lists[leaderList], fmt.Sprintf("%d:%d", n, id))
			}
			for _, id := range without(plan[tp], current[tp].ISR) {
				lists[followerList] = append(lists[followerList], fmt.Sprintf("%d:%d", n, id))
			}
		}
		var changes []kadm.AlterConfig
		for _, config := range configs[topic] {
			if list := lists[config.Key]; list != nil && config.MaybeValue() != "*" {
				list = append(list, strings.FieldsFunc(config.MaybeValue(), func(r rune) bool { return r == ',' })...)
				slices.Sort(list)
				changes = append(changes, kadm.AlterConfig{Name: config.Key, Value: new(strings.Join(slices.Compact(list), ","))})
			}
		}
		if err := firstAlterError("topic")(s.admin.AlterTopicConfigs(ctx, changes, topic)); err != nil {
			return err
		}
	}
	rates := []kadm.AlterConfig{{Name: leaderRate, Value: new(rate.String())}, {Name: followerRate, Value: new(rate.String())}}
	return firstAlterError("broker")(s.admin.AlterBrokerConfigs(ctx, rates, brokers...))
}

// clearThrottle removes the lists of throttled replicas from the plan's topics, or from all if it is nil,
// and then the brokers' rates. It leaves what other reassignments still use, and a list of *, which an
// operator set on purpose.
func (s *session) clearThrottle(ctx context.Context, plan balance.Assignment) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("clearing the throttle: %w", err)
		}
	}()
	moves, err := s.listReassignments(ctx)
	if err != nil {
		return err
	}
	moving := map[string]bool{}
	for tp := range moves {
		moving[tp.Topic] = true
	}
	m, err := s.admin.Metadata(ctx)
	if err != nil {
		return err
	}
	configs, err := s.topicSettings(ctx, m.Topics.Names()...)
	if err != nil {
		return err
	}
	inUse := false
	ours := selectionOf(plan)
	for topic, settings := range configs {
		var lists []string
		for _, config := range settings {
			if (config.Key == leaderList || config.Key == followerList) && config.MaybeValue() != "" {
				inUse = inUse || moving[topic]
				if config.MaybeValue() != "*" {
					lists = append(lists, config.Key)
				}
			}
		}
		if lists != nil && !moving[topic] && (plan == nil || ours[topic] != nil) {
			if err := firstAlterError("topic")(s.admin.AlterTopicConfigs(ctx, deletions(lists...), topic)); err != nil {
				return err
			}
		}
	}
	if inUse {
		return nil
	}
	return firstAlterError("broker")(s.admin.AlterBrokerConfigs(ctx, deletions(leaderRate, followerRate), m.Brokers.NodeIDs()...))
}
