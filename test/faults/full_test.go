package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/reserve"
	"github.com/brokerkit/brokerkit/log/record"
)

// keepFull takes away all room on the nodes' disks, as another program might, and does so
// again whenever again says to. The function that it returns gives the room back.
func (c *cluster) keepFull(nodes []*node, again func(*node) bool) (makeRoom func() error, err error) {
	err = each(nodes, func(n *node) error {
		return c.await("a disk to refuse writes", func(context.Context) error { return n.fillDisk() })
	})
	ctx, cancel := context.WithCancel(c.ctx)
	var filling sync.WaitGroup
	filling.Go(func() {
		for sleep(ctx, 20*time.Millisecond) {
			for _, n := range nodes {
				if !again(n) {
					continue
				}
				if err := n.disk.Fill(); err != nil {
					c.fail(err)
				}
			}
		}
	})
	return func() error {
		cancel()
		filling.Wait()
		return each(nodes, func(n *node) error { return n.disk.MakeRoom() })
	}, err
}

func (n *node) fillDisk() error {
	if err := n.disk.Fill(); err != nil {
		return err
	}
	probe := filepath.Join(n.disk.Dir, "probe")
	defer os.Remove(probe)
	if err := os.WriteFile(probe, []byte{1}, 0o600); !errors.Is(err, syscall.ENOSPC) {
		return errors.Join(err, errors.New("the disk is not full"))
	}
	return nil
}

// fillBriefly takes every byte that is freed, even from the broker's reserve.
func (a *attempt) fillBriefly() error {
	if err := each(a.targets, (*node).awaitReserve); err != nil {
		return err
	}
	makeRoom, err := a.keepFull(a.targets, func(*node) bool { return true })
	sleep(a.ctx, sessionTimeout+a.lasts)
	return errors.Join(err, makeRoom())
}

// awaitReserve waits for a directory that was wiped or put back to have its reserve, as it
// would before its broker could fill the disk.
func (n *node) awaitReserve() error {
	return n.await(fmt.Sprintf("the reserve of broker %d", n.id), func(context.Context) error {
		var piece syscall.Stat_t
		err := syscall.Stat(filepath.Join(n.dir(), reserve.Name, fmt.Sprint(reserve.Pieces/2)), &piece)
		if err == nil && piece.Blocks == 0 {
			return errors.New("it has no blocks")
		}
		return err
	})
}

// fillForRounds fills a disk until a round that does not keep it full, and restarts its broker.
// Whenever deletions have freed enough for the broker to be ready, that is taken too.
func (a *attempt) fillForRounds() (err error) {
	a.full = a.targets[0]
	a.makeRoom, err = a.keepFull(a.targets, (*node).saysReady)
	if err != nil {
		return err
	}
	a.struck()
	a.cleanUp = func() error { // it has had to hand its leaderships over, since all have made progress
		return errors.Join(a.full.awaitSaysFull(), a.full.end(a.coin()), a.full.start(), a.awaitHealth())
	}
	return nil
}

func (l *load) endLastingFullDisk() error {
	if l.full == nil {
		return nil
	}
	if err := l.full.awaitSaysFull(); err != nil {
		return err
	}
	l.note("making room on broker %d", l.full.id)
	l.full = nil
	return errors.Join(l.makeRoom(), l.awaitHealth())
}

// bulk fills the disks. It has one partition on each broker, and is in no history.
const bulk = "bulk"

// fillAll has the brokers fill their own disks, and restarts them. They must serve reads,
// take the command that frees room, and recover on disks that have not grown.
func (a *attempt) fillAll() error {
	const room = 48 << 20
	id, err := a.createBulk()
	if err != nil {
		return err
	}
	err = each(a.nodes, func(n *node) error { return errors.Join(n.disk.Leave(room), n.produceUntilFull(id)) })
	if err != nil {
		return err
	}
	if err := each(a.nodes, (*node).awaitSaysFull); err != nil {
		return err
	}
	a.note("all are full")
	if err := errors.Join(endAll(a.nodes, a.coin()), each(a.nodes, (*node).start)); err != nil {
		return err
	}
	a.conclude = func() error { return a.freeBulk(id) }
	a.cleanUp = func() error {
		return errors.Join(
			a.await("the deletion of "+bulk, func(ctx context.Context) error { return a.deleteTopic(ctx, id) }),
			each(a.nodes, func(n *node) error { return n.disk.MakeRoom() }))
	}
	return nil
}

func (l *load) createBulk() (id [16]byte, err error) {
	spec := kmsg.CreateTopicsRequestTopic{Topic: bulk, NumPartitions: -1, ReplicationFactor: -1}
	for i, n := range l.nodes {
		spec.ReplicaAssignment = append(spec.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: []int32{n.id}})
	}
	err = l.await("the creation of "+bulk, func(ctx context.Context) error {
		req := kmsg.CreateTopicsRequest{TimeoutMillis: 1000, Topics: []kmsg.CreateTopicsRequestTopic{spec}}
		if _, err := req.RequestWith(ctx, l.adminClient); err != nil {
			return err
		}
		id, err = l.topicID(ctx, bulk)
		return err
	})
	return id, err
}

// produceUntilFull writes ever smaller records to the node's partition of bulk, until the
// disk has no room for the smallest.
func (n *node) produceUntilFull(id [16]byte) error {
	conn := line{node: n}
	defer conn.close()
	size := 512 << 10
	return n.await(fmt.Sprintf("broker %d to fill its disk", n.id), func(context.Context) error {
		for size >= 1<<10 {
			batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, record.Record{Value: make([]byte, size)})
			if err != nil {
				return err
			}
			_, err = produceBatch(&conn, id, n.id-1, batch)
			if errors.Is(err, kerr.KafkaStorageError) {
				size /= 8
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

// freeBulk reads from the full cluster, and then gives it one command.
func (a *attempt) freeBulk(id [16]byte) error {
	// A restart gives back the space of the write-ahead log, so a broker may have a little room again.
	err := each(a.nodes, func(n *node) error { return errors.Join(n.produceUntilFull(id), n.awaitSaysFull()) })
	if err != nil {
		return err
	}
	for _, s := range a.live() {
		if !s.policy.Plain() || s.policy.Retention > 0 {
			continue
		}
		if err := a.awaitRead(s, s.tip.Load()); err != nil {
			return err
		}
	}
	args := []string{"topics", "delete", bulk}
	if a.hot {
		args = []string{"topics", "alter", bulk, "--set", "retention.ms=1"}
	}
	return a.await(fmt.Sprint("the command ", args), func(ctx context.Context) error {
		_, err := a.clientCommand(args...)
		if _, lookup := a.topicID(ctx, bulk); errors.Is(lookup, kerr.UnknownTopicOrPartition) {
			return nil // perhaps by an earlier try, whose answer was late
		}
		return err
	})
}

// readiness returns the broker's answer to /readyz.
func (n *node) readiness() (status int, text string, err error) {
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + n.monitorAddr() + "/readyz")
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}

func (n *node) saysReady() bool {
	status, _, err := n.readiness()
	return err == nil && status == http.StatusOK
}

func (n *node) awaitSaysFull() error {
	return n.await(fmt.Sprintf("broker %d to say that it is full", n.id), func(context.Context) error {
		status, text, err := n.readiness()
		if err == nil && (status != http.StatusServiceUnavailable || !strings.Contains(text, "the disk is full")) {
			return fmt.Errorf("it says %d %q", status, text)
		}
		return err
	})
}
