package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// opLogSizes is the one request that any node answers, and not only the controller.
const opLogSizes op = "log_sizes"

const (
	// progressTimeout bounds the wait for the sizes that only show progress.
	progressTimeout = 2 * time.Second
	// maxSizesAsked bounds how many brokers are asked at once.
	maxSizesAsked = 32
)

// LogSizer is optional for [Replicas], and a replica.Manager is one. Without it a broker's logs count
// as empty, and a rebalance evens out only the numbers of replicas.
type LogSizer interface {
	// LogSizes returns the bytes in each of the broker's logs. It may be called during Apply.
	LogSizes() map[brokerkit.TopicPartition]int64
}

// DamageReporter is optional for a [LogSizer], and a replica.Manager is one. Without it, a move that
// damage holds up waits with no error.
type DamageReporter interface {
	// DamagedLogs returns the partitions whose logs cannot be copied to their ends, because of damage that
	// has lasted. It may be called during Apply.
	DamagedLogs() []brokerkit.TopicPartition
}

// logSizes is one broker's answer.
type logSizes struct {
	// Bytes is by topic and partition. It leaves out empty logs.
	Bytes   map[string]map[int32]int64 `json:"bytes,omitzero"`
	Damaged []brokerkit.TopicPartition `json:"damaged,omitzero"`
}

// clusterSizes holds the sizes of the brokers that answered.
type clusterSizes map[brokerkit.BrokerID]logSizes

func (s clusterSizes) largest(tp brokerkit.TopicPartition, among []brokerkit.BrokerID) (bytes int64) {
	for _, id := range among {
		bytes = max(bytes, s[id].Bytes[tp.Topic][tp.Partition])
	}
	return bytes
}

// ownLogSizes returns the sizes of this broker's logs of the given partitions, or all if they are nil.
func (n *Node) ownLogSizes(wanted []brokerkit.TopicPartition) (logSizes, error) {
	var all map[brokerkit.TopicPartition]int64
	sizes := logSizes{Bytes: map[string]map[int32]int64{}}
	if sizer := n.sizer.Load(); sizer != nil {
		err := guard.Call("LogSizer or DamageReporter", func() error {
			all = (*sizer).LogSizes()
			if reporter, ok := (*sizer).(DamageReporter); ok {
				sizes.Damaged = reporter.DamagedLogs()
			}
			return nil
		})
		if logPanic(n.log, err) {
			return logSizes{}, errors.New("its replicas panicked: see its log")
		}
	}
	add := func(tp brokerkit.TopicPartition) {
		if all[tp] <= 0 {
			return
		}
		if sizes.Bytes[tp.Topic] == nil {
			sizes.Bytes[tp.Topic] = map[int32]int64{}
		}
		sizes.Bytes[tp.Topic][tp.Partition] = all[tp]
	}
	for _, tp := range wanted {
		add(tp)
	}
	if wanted == nil {
		for tp := range all {
			add(tp)
		}
	}
	return sizes, nil
}

// gatherLogSizes asks every live broker for its sizes. After an error it still returns those that it got.
func (n *Node) gatherLogSizes(ctx context.Context, wanted []brokerkit.TopicPartition, timeout time.Duration) (clusterSizes, error) {
	req := request{Version: messageVersion, Op: opLogSizes, SizesOf: wanted}
	message, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	brokers := n.Metadata().Brokers
	answers := make([]logSizes, len(brokers))
	errs := make([]error, len(brokers))
	var asking sync.WaitGroup
	slots := make(chan struct{}, maxSizesAsked)
	for i, b := range brokers {
		slots <- struct{}{}
		asking.Go(func() {
			defer func() { <-slots }()
			if b.ID == n.cfg.ID {
				answers[i], errs[i] = n.ownLogSizes(wanted)
				return
			}
			r, err := n.send(ctx, &controllercore.Registration{ID: b.ID, Addr: b.Addr}, req, message, timeout)
			answers[i] = r.Sizes
			errs[i] = errors.Join(err, r.Refusal.Err())
		})
	}
	asking.Wait()
	sizes := clusterSizes{}
	for i, b := range brokers {
		sizes[b.ID] = answers[i]
		if errs[i] != nil && err == nil {
			err = fmt.Errorf("ask broker %d for the sizes of its logs: %w", b.ID, errs[i])
		}
	}
	return sizes, err
}
