package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/test/internal/history"
)

// finish lets the clients end their work, and records what each leader serves and what
// each replica's files hold.
func (l *load) finish() error {
	if err := l.endLastingFullDisk(); err != nil {
		return err
	}
	if err := l.await("retention and compaction", func(context.Context) error { return l.checkCleaned() }); err != nil {
		return err
	}
	l.stopWriting()
	answered := make(chan struct{})
	go func() {
		l.writing.Wait()
		close(answered)
	}()
	err := l.awaitClosed("every record to be acknowledged", answered)
	for _, s := range l.live() {
		if err == nil && s.policy.Plain() {
			err = l.finishStream(s)
		}
	}
	if err == nil {
		err = l.finishTransactions()
	}
	if err == nil {
		err = l.finishShares()
	}
	if err == nil {
		err = l.await("only the assigned replicas to be on disk", func(context.Context) error { return l.checkPlacement() })
	}
	if err != nil {
		return err
	}
	return l.readDisks()
}

// readDisks kills the brokers, verifies each replica's files and records what they hold.
func (l *load) readDisks() error {
	md, err := l.awaitMetadata()
	if err = errors.Join(err, endAll(l.nodes, false)); err != nil {
		return err
	}
	return each(l.nodes, func(n *node) error {
		held := slices.DeleteFunc(l.live(), func(s *stream) bool { return !slices.Contains(placeOf(md, s).Replicas, n.id) })
		err := l.verify(n, held)
		for _, s := range held {
			err = errors.Join(err, l.readFiles(n, s))
		}
		return err
	})
}

// checkCleaned passes once records have gone from the topics that let them.
func (l *load) checkCleaned() error {
	for _, s := range l.live() {
		if s.policy.Retention == 0 && !s.policy.Compacted {
			continue
		}
		// Topic ids are random, so a partition of the share state may have been given nothing to keep.
		if all, err := l.readAll(s); err != nil || all.End > 0 && int64(len(all.Records)) == all.End {
			return errors.Join(err, fmt.Errorf("nothing has gone from %v", s))
		}
	}
	return nil
}

func (l *load) finishStream(s *stream) error {
	var all history.Event
	err := l.await(fmt.Sprint("a last read of ", s), func(context.Context) (err error) {
		all, err = l.readAll(s)
		return err
	})
	if err != nil {
		return err
	}
	l.record(all)
	return l.await(fmt.Sprint("the groups to finish ", s), func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, group := range s.policy.Groups {
			if at := l.committed[[2]string{group, s.String()}]; at != all.End {
				return fmt.Errorf("%s is at %d of %d", group, at, all.End)
			}
		}
		return nil
	})
}

// readAll reads a stream through whichever broker leads it.
func (l *load) readAll(s *stream) (all history.Event, err error) {
	for _, n := range l.nodes {
		all, nodeErr := n.readAll(s)
		if nodeErr == nil {
			return all, nil
		}
		err = errors.Join(err, nodeErr)
	}
	return all, err
}

func (n *node) readAll(s *stream) (history.Event, error) {
	conn, all := line{node: n}, history.Event{Kind: history.Final, Log: s.String(), Client: fmt.Sprint("leader ", n.id)}
	defer conn.close()
	for timestamp, offset := range map[int64]*int64{earliest: &all.Offset, latest: &all.End} {
		var err error
		if *offset, err = listOffset(&conn, s, timestamp, readUncommitted); err != nil {
			return all, err
		}
	}
	for from := all.Offset; from < all.End; {
		answers, err := fetch(&conn, map[*stream]int64{s: from}, s)
		records, next, damage := decode(s, answers[s].RecordBatches, from)
		if next == from {
			return all, errors.Join(fmt.Errorf("nothing at offset %d", from), err, kerr.ErrorForCode(answers[s].ErrorCode), damage)
		}
		all.Records, from = append(all.Records, records...), next
	}
	return all, nil
}

// The timestamps and isolation levels of ListOffsets.
const (
	earliest, latest               = -2, -1
	readUncommitted, readCommitted = 0, 1
)

func listOffset(conn *line, s *stream, timestamp int64, isolation int8) (int64, error) {
	resp, err := ask[*kmsg.ListOffsetsResponse](conn, &kmsg.ListOffsetsRequest{Version: 2, ReplicaID: -1, IsolationLevel: isolation, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: s.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: s.partition, Timestamp: timestamp}}},
	}})
	if err != nil {
		return 0, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

// checkPlacement passes if the cluster is healthy, and each broker has a directory for
// each of its replicas and for no other, apart from those that older state left.
func (l *load) checkPlacement() error {
	for _, n := range l.nodes {
		md, err := n.metadata()
		if err != nil {
			return err
		}
		if err := l.checkHealth(md); err != nil {
			return err
		}
		for _, t := range md.Topics {
			for _, p := range t.Partitions {
				dir := filepath.Join(n.dir(), dirName(*t.Topic, p.Partition))
				label, err := os.ReadFile(filepath.Join(dir, "partition.metadata"))
				assigned, present := slices.Contains(p.Replicas, n.id), err == nil
				if assigned && !present || !assigned && present && !l.unassigned[dir] {
					return fmt.Errorf("%s-%d is on %v, and broker %d has the label %q", *t.Topic, p.Partition, p.Replicas, n.id, label)
				}
			}
		}
	}
	return nil
}

// noteUnassigned follows the return of older state. A broker deletes a log only on the
// controller's word, so it keeps one whose move the store or its directory has forgotten.
func (l *load) noteUnassigned() error {
	md, err := l.awaitMetadata()
	if err != nil {
		return err
	}
	for _, n := range l.nodes {
		for _, s := range l.live() {
			if _, err := os.Stat(n.replicaDir(s)); err == nil && !slices.Contains(placeOf(md, s).Replicas, n.id) {
				l.unassigned[n.replicaDir(s)] = true
			}
		}
	}
	return nil
}

// readFiles records a stopped broker's copy of a stream.
func (l *load) readFiles(n *node, s *stream) error {
	dir := n.replicaDir(s)
	replica, err := log.Open(dir, log.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer replica.Close()
	all := history.Event{Kind: history.Final, Log: s.String(), Client: fmt.Sprint("disk ", n.id), Offset: replica.StartOffset(), End: replica.EndOffset()}
	for from := all.Offset; from < all.End; {
		region, next, err := replica.Read(from, all.End, 1<<20, true)
		if err != nil {
			return err
		}
		batches, err := region.AppendTo(nil)
		region.Close()
		records, _, damage := decode(s, batches, from)
		if err = errors.Join(err, damage); err != nil {
			return fmt.Errorf("%s, from offset %d: %w", dir, from, err)
		}
		all.Records, from = append(all.Records, records...), next
	}
	l.record(all)
	if s.policy.Protocol == "" {
		return nil
	}
	committed := history.Event{Kind: history.ReadCommitted, Log: all.Log, Client: all.Client, End: all.End}
	for r, err := range replica.Records(all.Offset) {
		if err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
		committed.Records = append(committed.Records, observed(r.Offset, r.Key, r.Value))
	}
	l.record(committed)
	return nil
}
