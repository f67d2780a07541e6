package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/balance"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A reassignment is a partition's move to other replicas, while it is under way.
type reassignment struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Replicas  []int32 `json:"replicas"`
	Adding    []int32 `json:"adding"`
	Removing  []int32 `json:"removing"`
	// The sizes count each replica that is being added.
	CopiedBytes int64 `json:"copied_bytes"`
	TotalBytes  int64 `json:"total_bytes"`
}

// listReassignments lists every reassignment in the cluster, which kadm has no call for.
func (s *session) listReassignments(ctx context.Context) (map[partition]reassignment, error) {
	resp, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	moves := map[partition]reassignment{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			moves[partition{Topic: t.Topic, Partition: p.Partition}] = reassignment{
				Topic: t.Topic, Partition: p.Partition, Replicas: p.Replicas, Adding: orEmpty(p.AddingReplicas), Removing: orEmpty(p.RemovingReplicas),
			}
		}
	}
	return moves, refusal("listing reassignments", kerr.ErrorForCode(resp.ErrorCode), "")
}

// reassignmentsOf lists the moves of a plan's partitions, or all if it is nil.
func (s *session) reassignmentsOf(ctx context.Context, plan balance.Assignment) (map[partition]reassignment, error) {
	moves, err := s.listReassignments(ctx)
	maps.DeleteFunc(moves, func(tp partition, _ reassignment) bool { return plan != nil && plan[tp] == nil })
	return moves, err
}

// reassignmentsWithSizes is [session.reassignmentsOf] in order of partition, with the sizes filled in.
func (s *session) reassignmentsWithSizes(ctx context.Context, plan balance.Assignment) ([]reassignment, error) {
	moves, err := s.reassignmentsOf(ctx, plan)
	if err != nil || len(moves) == 0 {
		return nil, err
	}
	var set kadm.TopicsSet
	for tp := range moves {
		set.Add(tp.Topic, tp.Partition)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	brokers, _ := s.admin.DescribeAllLogDirs(ctx, set) // a broker that does not answer counts as having nothing
	largest := map[partition]int64{}
	copied := map[partition]int64{}
	for _, dirs := range brokers {
		dirs.EachPartition(func(p kadm.DescribedLogDirPartition) {
			tp := partition{Topic: p.Topic, Partition: p.Partition}
			largest[tp] = max(largest[tp], p.Size)
			if slices.Contains(moves[tp].Adding, p.Broker) {
				copied[tp] += p.Size
			}
		})
	}
	var list []reassignment
	for _, tp := range sortedPartitions(moves) {
		m := moves[tp]
		m.CopiedBytes = copied[tp]
		m.TotalBytes = largest[tp] * int64(len(m.Adding))
		list = append(list, m)
	}
	return list, nil
}

func showReassignments(ctx context.Context, s *session, plan balance.Assignment) error {
	moves, err := s.reassignmentsWithSizes(ctx, plan)
	if err != nil {
		return err
	}
	return cli.Print(s.cmd, orEmpty(moves), func(p *cli.Printer) {
		if len(moves) == 0 {
			p.Linef("Nothing is being moved.")
			return
		}
		rows := [][]string{{"TOPIC", "PARTITION", "REPLICAS", "ADDING", "REMOVING", "COPIED", "OF"}}
		for _, m := range moves {
			rows = append(rows, []string{m.Topic, fmt.Sprint(m.Partition), joinIDs(m.Replicas), joinIDs(m.Adding), joinIDs(m.Removing), formatBytes(m.CopiedBytes), formatBytes(m.TotalBytes)})
		}
		p.Table(rows)
	})
}

func formatBytes(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprint(bytes, " B")
	}
	n := float64(bytes) / 1024
	unit := 0
	for ; n >= 1024; n /= 1024 {
		unit++
	}
	return fmt.Sprintf("%.1f %ciB", n, "KMGTPE"[unit])
}

type progress struct {
	Moving    int   `json:"moving"`
	BytesLeft int64 `json:"bytes_left"`
}

// awaitReassignments waits for the plan's reassignments to end, clears the throttle if asked to, and
// checks the result.
func (s *session) awaitReassignments(plan balance.Assignment, clearThrottle bool) error {
	if err := s.watchReassignments(plan); err != nil {
		if errors.Is(err, context.Canceled) {
			err = errors.New("interrupted")
		}
		return fmt.Errorf("%w; the moves and any throttle go on, and 'brokerkit reassign wait' picks up from here", err)
	}
	ctx, cancel := s.stepContext()
	defer cancel()
	if clearThrottle {
		if err := s.clearThrottle(ctx, plan); err != nil {
			return err
		}
	}
	if err := s.checkReassigned(ctx, plan); err != nil {
		return err
	}
	return cli.Print(s.cmd, progress{}, func(p *cli.Printer) { p.Linef("Done.") })
}

// watchReassignments prints a line whenever there is progress, until none of the plan's partitions is
// moving. It tolerates failures for --timeout, since the controller may change during a long move.
func (s *session) watchReassignments(plan balance.Assignment) error {
	var shown progress
	answered := time.Now()
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 2*time.Second) {
		ctx, cancel := s.stepContext()
		moves, err := s.reassignmentsWithSizes(ctx, plan)
		cancel()
		now := progress{Moving: len(moves)}
		for _, m := range moves {
			now.BytesLeft += m.TotalBytes - m.CopiedBytes
		}
		switch {
		case err != nil && (isDenial(err) || time.Since(answered) >= s.timeout), err == nil && len(moves) == 0:
			return err
		case err == nil && now != shown:
			if err := cli.Print(s.cmd, now, func(p *cli.Printer) {
				p.Linef("Moving %s, with %s to copy.", cli.Count(now.Moving, "partition"), formatBytes(now.BytesLeft))
			}); err != nil {
				return err
			}
			shown = now
		}
		if err == nil {
			answered = time.Now()
		}
		if !syncx.Sleep(s.cmd.Context(), wait) {
			return s.cmd.Context().Err()
		}
	}
}

// checkReassigned fails unless each partition has the replicas that the plan gives it. It retries briefly,
// since the broker that answers may not have heard from the controller yet.
func (s *session) checkReassigned(ctx context.Context, plan balance.Assignment) error {
	for tries := 1; len(plan) > 0; tries++ {
		found, err := s.partitions(ctx, selectionOf(plan))
		if err != nil {
			return err
		}
		var misplaced cli.Errors
		for _, tp := range sortedPartitions(plan) {
			if !slices.Equal(found[tp].Replicas, plan[tp]) {
				misplaced = append(misplaced, fmt.Errorf("partition %v is on %s and not %s: its move was cancelled, changed or never begun", tp, joinIDs(found[tp].Replicas), joinIDs(plan[tp])))
			}
		}
		if len(misplaced) == 0 || tries == 10 || !syncx.Sleep(ctx, time.Duration(tries)*40*time.Millisecond) {
			return misplaced.Err()
		}
	}
	return nil
}
