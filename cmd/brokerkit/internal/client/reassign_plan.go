package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/balance"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// planFile is the format of kafka-reassign-partitions.sh. Its pointers tell null from broker 0.
type planFile struct {
	Version    *int        `json:"version"`
	Partitions []planEntry `json:"partitions"`
}

type planEntry struct {
	Topic     string   `json:"topic"`
	Partition *int32   `json:"partition"`
	Replicas  []*int32 `json:"replicas"`
	LogDirs   []string `json:"log_dirs,omitempty"`
}

func readPlan(cmd *cobra.Command, path string) (plan balance.Assignment, err error) {
	var text []byte
	if path == "-" {
		path = "standard input"
		text, err = cli.ReadText(cmd.InOrStdin())
	} else {
		text, err = readFile(path)
	}
	if err != nil {
		return nil, cli.WithCode(cli.Usage, err)
	}
	if plan, err = parsePlan(text); err != nil {
		if at, ok := errors.AsType[*jsonError](err); ok && at.position > 0 {
			path += fmt.Sprint(":", 1+bytes.Count(text[:at.position-1], []byte("\n")))
		}
		return nil, cli.Usagef("%s: %w", path, err)
	}
	return plan, nil
}

func parsePlan(text []byte) (balance.Assignment, error) {
	var file planFile
	switch err := decodeJSON(text, &file); {
	case err != nil:
		return nil, err
	case file.Version != nil && *file.Version != 1:
		return nil, fmt.Errorf("its version is %d, and must be 1", *file.Version)
	case file.Partitions == nil:
		return nil, errors.New(`it has no "partitions"`)
	}
	plan := balance.Assignment{}
	for i, e := range file.Partitions {
		if e.Topic == "" || e.Partition == nil || len(e.Replicas) == 0 || slices.Contains(e.Replicas, nil) {
			return nil, fmt.Errorf(`entry %d of "partitions" needs a "topic", a "partition", and brokers' ids in "replicas"`, i+1)
		}
		tp := partition{Topic: e.Topic, Partition: *e.Partition}
		if plan[tp] != nil {
			return nil, fmt.Errorf("it lists partition %v twice", tp)
		}
		if slices.ContainsFunc(e.LogDirs, func(dir string) bool { return dir != "any" }) {
			return nil, fmt.Errorf(`the "log_dirs" of partition %v must be "any", since a broker has one directory`, tp)
		}
		for _, id := range e.Replicas {
			if slices.Contains(plan[tp], *id) {
				return nil, fmt.Errorf("it puts partition %v on broker %d twice", tp, *id)
			}
			plan[tp] = append(plan[tp], *id)
		}
	}
	return plan, nil
}

// printPlan gives each partition a line, so that a plan is easy to read and to edit.
func printPlan(cmd *cobra.Command, plan balance.Assignment) error {
	p := cli.NewPrinter(cmd)
	between := "\n"
	p.Literal(`{"version":1,"partitions":[`)
	for _, tp := range sortedPartitions(plan) {
		topic, err := json.Marshal(cli.Escape(tp.Topic))
		if err != nil {
			return err
		}
		p.Literal(fmt.Sprintf(`%s  {"topic":%s,"partition":%d,"replicas":[%s]}`, between, topic, tp.Partition, joinIDs(plan[tp])))
		between = ",\n"
	}
	p.Literal("\n]}\n")
	return p.Flush()
}

func newReassignPlan(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "plan [TOPIC...]", Short: "Print a plan that spreads replicas evenly; it changes nothing",
		Long: `Print a plan that shares the topics' replicas and preferred leaders evenly among the
brokers that are up, with few moves, and puts no partition on fewer racks than it can keep.
With no topic, it covers all of them. The plan is JSON, as Kafka's tools write it.`,
		Example: `  brokerkit reassign plan > plan.json            # after adding brokers
  brokerkit reassign plan --off 2 > plan.json    # before retiring one
  brokerkit reassign plan orders --onto 4,5,6`,
		ValidArgsFunction: c.complete(topicNames),
	}
	onto := cmd.Flags().Int32Slice("onto", nil, "use only the brokers with these `IDS`")
	off := cmd.Flags().Int32Slice("off", nil, "leave nothing on the brokers with these `IDS`")
	cmd.MarkFlagsMutuallyExclusive("onto", "off")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, topics []string) error { return s.plan(ctx, topics, *onto, *off) })
	return cmd
}

func (s *session) plan(ctx context.Context, topics []string, onto, off []int32) error {
	m, err := s.metadata(ctx, topics...)
	if err != nil {
		return err
	}
	current := balance.Assignment{}
	m.Topics.EachPartition(func(p kadm.PartitionDetail) { current[partition{Topic: p.Topic, Partition: p.Partition}] = p.Replicas })
	if err := s.checkNotReassigning(ctx, current); err != nil {
		return err
	}
	before := countReplicas(current)
	racks, err := chooseBrokers(m.Brokers, before, onto, off)
	if err != nil {
		return err
	}
	plan, err := balance.Plan(current, racks)
	if err != nil {
		return err
	}
	after := countReplicas(plan)
	copies := 0
	maps.DeleteFunc(plan, func(tp partition, replicas []int32) bool {
		copies += len(without(replicas, current[tp]))
		return slices.Equal(replicas, current[tp])
	})
	for id := range racks {
		before[id] += 0 // lists a broker that holds nothing yet
	}
	var shares []string
	for _, id := range slices.Sorted(maps.Keys(before)) {
		shares = append(shares, fmt.Sprintf("broker %d from %d to %d", id, before[id], after[id]))
	}
	cli.Notef(s.cmd, "The plan changes %s and copies %s: %s.", cli.Count(len(plan), "partition"), cli.Count(copies, "replica"), strings.Join(shares, ", "))
	return printPlan(s.cmd, plan)
}

func countReplicas(a balance.Assignment) map[int32]int {
	counts := map[int32]int{}
	for _, replicas := range a {
		for _, id := range replicas {
			counts[id]++
		}
	}
	return counts
}

func without(ids, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(others, id) })
}

// chooseBrokers returns the brokers to use, with their racks. It fails if a broker that holds replicas is
// down and the flags do not exclude it: it may only be restarting, and must not be emptied unasked.
func chooseBrokers(up kadm.BrokerDetails, holding map[int32]int, onto, off []int32) (map[int32]string, error) {
	if down := without(onto, up.NodeIDs()); len(down) > 0 {
		return nil, fmt.Errorf("--onto names broker %d, and those that are up are %s", down[0], joinIDs(up.NodeIDs()))
	}
	down := without(slices.Sorted(maps.Keys(holding)), up.NodeIDs())
	if unknown := without(without(off, down), up.NodeIDs()); len(unknown) > 0 {
		return nil, fmt.Errorf("--off names broker %d, which is not up and holds none of these replicas", unknown[0])
	}
	down = without(down, off)
	if len(down) > 0 && len(onto) == 0 {
		return nil, fmt.Errorf("broker %d holds replicas and is down: wait for it, or name it in --off", down[0])
	}
	racks := map[int32]string{}
	for _, b := range up {
		if slices.Contains(off, b.NodeID) || len(onto) > 0 && !slices.Contains(onto, b.NodeID) {
			continue
		}
		racks[b.NodeID] = ""
		if b.Rack != nil {
			racks[b.NodeID] = *b.Rack
		}
	}
	return racks, nil
}
