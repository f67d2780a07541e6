package groups

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
)

// A load produces to orders whenever the test looks at the group, and so through every change.
type load struct {
	*scene
	values []string
	lists  []func() []string
}

func (l *load) add(c consumer) consumer {
	l.lists = append(l.lists, c.consumed)
	return c
}

// awaitShared waits until the group is stable and of the given type, and each of the members has
// consumed a record that was produced since then.
func (l *load) awaitShared(groupType string, members ...consumer) {
	l.t.Helper()
	l.await(func() error {
		l.values = append(l.values, l.produce("orders", 5)...)
		listed, err := l.admin.ListGroupsByType(l.t.Context(), []string{groupType}, "Stable")
		if err == nil && len(listed) == 0 {
			err = fmt.Errorf("there is no stable %s group", groupType)
		}
		return err
	})
	since := len(l.values)
	l.await(func() error {
		l.values = append(l.values, l.produce("orders", 5)...)
		for i, m := range members {
			if consumed := m.consumed(); len(consumed) == 0 || !slices.Contains(l.values[since:], consumed[len(consumed)-1]) {
				return fmt.Errorf("member %d of the %s group consumes nothing", i, groupType)
			}
		}
		return nil
	})
}

func startCooperativeJava(t *testing.T, s subscription) consumer {
	return startProgram(t, kafka.Command(t, kafka.ConsoleConsumer, "--bootstrap-server", s.addr, "--group", s.group, "--topic", s.topic,
		"--from-beginning", "--command-property", "heartbeat.interval.ms=200",
		"--command-property", "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor"))
}

func TestAClassicGroupConvertsUnderLoadAndBackAndSkipsNoRecord(t *testing.T) {
	t.Parallel()
	type start func(*scene, subscription) consumer
	franz := func(balancer kgo.GroupBalancer) start {
		return func(s *scene, to subscription) consumer {
			return s.join(to.group, kgo.ConsumeTopics(to.topic), kgo.Balancers(balancer)).consumer
		}
	}
	other := func(run func(*testing.T, subscription) consumer) start {
		return func(s *scene, to subscription) consumer { return run(s.t, to) }
	}
	for name, starts := range map[string][]start{
		"eager":       {franz(kgo.RangeBalancer()), other(startKcat), other(startSarama)},
		"cooperative": {franz(kgo.CooperativeStickyBalancer()), other(startCooperativeJava)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, quickHeartbeats)
			s.createTopic("orders", 8)
			l := &load{scene: s}
			var classic []consumer
			for _, start := range starts {
				classic = append(classic, l.add(start(s, subscription{addr: s.Addr, group: "g", topic: "orders"})))
			}
			l.awaitShared("classic", classic...)

			modern := l.add(s.join("g", kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer()).consumer)
			l.awaitShared("consumer", append(classic, modern)...)
			modern.stop()
			l.awaitShared("classic", classic...)

			s.awaitConsumed(l.values, l.lists...)
			s.awaitCommitted("g")
		})
	}
}
