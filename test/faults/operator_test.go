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

// clientCommand runs a command of two words that talks to the brokers.
func (c *cluster) clientCommand(args ...string) (string, error) {
	return c.command(slices.Insert(args, 2, "--brokers", strings.Join(c.addrs(), ","), "--timeout", "3s")...)
}

// restoreStatus is what brokerkit restore status prints.
type restoreStatus struct {
	Unconfirmed bool
	Unassigned  []unassignedTopic
	Unreported  []int32
}

type unassignedTopic struct{ Name, ID string }

func (l *load) restoreStatus() (status restoreStatus, err error) {
	text, err := l.clientCommand("restore", "status", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(text), &status)
	}
	return status, err
}

// checkReported passes once the cluster has noticed that its store went back, has heard from
// every broker, and names the missing topic, if there is one.
func (l *load) checkReported(missing string) error {
	status, err := l.restoreStatus()
	if err != nil {
		return err
	}
	named := missing == "" || slices.ContainsFunc(status.Unassigned, func(t unassignedTopic) bool { return t.Name == missing })
	if !status.Unconfirmed || len(status.Unreported) > 0 || !named {
		return fmt.Errorf("the status is %+v", status)
	}
	l.note("the status is %+v", status)
	return nil
}

// listUnassigned returns the ids of the live topics that only disks know, and whether they also
// have logs of deleted ones. An older directory brings those back.
func (l *load) listUnassigned() (wanted []string, unwanted bool, err error) {
	status, err := l.restoreStatus()
	for _, t := range status.Unassigned {
		if slices.ContainsFunc(l.live(), func(s *stream) bool { return s.id.String() == t.ID }) {
			wanted = append(wanted, t.ID)
		}
	}
	return wanted, len(wanted) < len(status.Unassigned), err
}

func (l *load) adopt() error {
	wanted, unwanted, err := l.listUnassigned()
	if err != nil || len(wanted) == 0 {
		return err
	}
	if !unwanted {
		_, err = l.clientCommand("restore", "adopt", "--all")
		return err
	}
	_, err = l.clientCommand(slices.Concat([]string{"restore", "adopt", "--"}, wanted)...)
	return err
}

func (l *load) confirm() error {
	wanted, unwanted, err := l.listUnassigned()
	if err != nil || len(wanted) > 0 {
		return errors.Join(err, fmt.Errorf("%v are yet to be taken back", wanted), l.adopt())
	}
	_, err = l.clientCommand("restore", "confirm", fmt.Sprint("--force=", unwanted))
	return err
}

// finishRestore does what the manual asks of an operator once the store has gone back.
func (l *load) finishRestore(missing string) error {
	err := l.await("the restore to be reported, with "+missing, func(context.Context) error { return l.checkReported(missing) })
	if err != nil {
		return err
	}
	err = l.await("the topics to be taken back", func(ctx context.Context) error {
		// A topic that was made again waits for the deletion of the earlier one, if that still has logs.
		if err := errors.Join(l.adopt(), l.repeatDeletions(ctx)); err != nil {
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
	return l.await("the restore to be confirmed", func(context.Context) error { return l.confirm() })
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
