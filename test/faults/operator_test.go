package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// command runs brokerkit beside the clients, and returns its standard output.
func (c *cluster) command(args ...string) (string, error) {
	return proc.Run(exec.CommandContext(c.ctx, *program, args...))
}

// clientCommand runs a command that talks to the brokers.
func (c *cluster) clientCommand(args ...string) (string, error) {
	return c.command(append(args, "--brokers", strings.Join(c.addrs(), ","), "--timeout", "3s")...)
}

// restoreStatus is what brokerkit restore status prints.
type restoreStatus struct {
	Unconfirmed bool
	Unassigned  []struct{ Name string }
	Unreported  []int32
}

// checkReported passes once the cluster has noticed that its store went back, has heard from
// every broker, and names the missing topic, if there is one.
func (l *load) checkReported(missing string) error {
	text, err := l.clientCommand("restore", "status", "--json")
	if err != nil {
		return err
	}
	var status restoreStatus
	if err := json.Unmarshal([]byte(text), &status); err != nil {
		return err
	}
	named := missing == "" || slices.Contains(status.Unassigned, struct{ Name string }{missing})
	if !status.Unconfirmed || len(status.Unreported) > 0 || !named {
		return fmt.Errorf("the status is %s", text)
	}
	l.note("the status is %s", text)
	return nil
}

// finishRestore does what the manual asks of an operator once the store has gone back.
func (l *load) finishRestore(missing string) error {
	err := l.await("the restore to be reported, with "+missing, func(context.Context) error { return l.checkReported(missing) })
	if err != nil {
		return err
	}
	err = l.await("the topics to be taken back", func(ctx context.Context) error {
		if _, err := l.clientCommand("restore", "adopt", "--all"); err != nil {
			return err
		}
		if err := l.repeatDeletions(ctx); err != nil {
			return err
		}
		return each(l.nodes, l.checkTopics)
	})
	if err != nil {
		return err
	}
	for _, s := range l.live() {
		if s.partition > 0 || s.settings["retention.ms"] != "-1" { // no other has been altered
			continue
		}
		if err := l.applySettings(s.topic); err != nil {
			return err
		}
	}
	if err := l.await("the extra replicas to be moved away", l.repeatMoves); err != nil {
		return err
	}
	return l.await("the restore to be confirmed", func(context.Context) error {
		_, err := l.clientCommand("restore", "confirm")
		return err
	})
}

// repeatDeletions deletes the topics that were deleted once, and have come back.
func (l *load) repeatDeletions(ctx context.Context) error {
	md, err := l.nodes[0].metadata()
	if err != nil {
		return err
	}
	for _, t := range md.Topics {
		if !slices.ContainsFunc(l.live(), func(s *stream) bool { return s.id == t.TopicID }) {
			l.note("deleting %s again", *t.Topic)
			err = errors.Join(err, l.deleteTopic(ctx, t.TopicID))
		}
	}
	return err
}

// repeatMoves reassigns the partitions whose moves the store has forgotten. They have both
// their old replicas and their new ones.
func (l *load) repeatMoves(ctx context.Context) error {
	md, err := l.nodes[0].metadata()
	if err != nil {
		return err
	}
	var req kadm.AlterPartitionAssignmentsReq
	for _, s := range l.live() {
		if holders := placeOf(md, s).Replicas; len(holders) > replicas {
			req.Assign(s.name, s.partition, holders[len(holders)-replicas:])
		}
	}
	if len(req) == 0 {
		return nil
	}
	resp, err := l.admin.AlterPartitionAssignments(ctx, req)
	return errors.Join(err, resp.Error())
}

// checkTopics passes if a broker knows of every live stream, and of no other partition.
func (l *load) checkTopics(n *node) error {
	md, err := n.metadata()
	if err != nil {
		return err
	}
	live := l.live()
	for _, s := range live {
		if placeOf(md, s).Replicas == nil {
			return fmt.Errorf("broker %d does not know of %v", n.id, s)
		}
	}
	for _, t := range md.Topics {
		if !slices.ContainsFunc(live, func(s *stream) bool { return s.id == t.TopicID }) {
			return fmt.Errorf("broker %d knows of a deleted topic %s", n.id, *t.Topic)
		}
	}
	return nil
}

// placeOf returns no replicas if the metadata lacks the stream.
func placeOf(md *kmsg.MetadataResponse, s *stream) kmsg.MetadataResponseTopicPartition {
	for _, t := range md.Topics {
		for _, p := range t.Partitions {
			if t.TopicID == s.id && p.Partition == s.partition {
				return p
			}
		}
	}
	return kmsg.MetadataResponseTopicPartition{}
}
