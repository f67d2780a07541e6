package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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

// logSizes holds one broker's sizes, by topic and partition. It leaves out empty logs.
type logSizes map[string]map[int32]int64

// clusterSizes holds the sizes of the brokers that answered.
type clusterSizes map[brokerkit.BrokerID]logSizes

func (s clusterSizes) largest(tp brokerkit.TopicPartition, among []brokerkit.BrokerID) (bytes int64) {
	for _, id := range among {
		bytes = max(bytes, s[id][tp.Topic][tp.Partition])
	}
	return bytes
}

// ownLogSizes returns the sizes of this broker's logs of the given partitions, or all if they are nil.
func (n *Node) ownLogSizes(wanted []brokerkit.TopicPartition) (logSizes, error) {
	var all map[brokerkit.TopicPartition]int64
	if sizer := n.sizer.Load(); sizer != nil {
		err := guard.Call("LogSizer.LogSizes", func() error {
			all = (*sizer).LogSizes()
			return nil
		})
		if logPanic(n.log, err) {
			return nil, errors.New("its replicas panicked: see its log")
		}
	}
	sizes := logSizes{}
	add := func(tp brokerkit.TopicPartition) {
		if all[tp] <= 0 {
			return
		}
		if sizes[tp.Topic] == nil {
			sizes[tp.Topic] = map[int32]int64{}
		}
		sizes[tp.Topic][tp.Partition] = all[tp]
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

// bytesBeingCopied returns what the new replicas of the controller's own moves still lack.
func (n *Node) bytesBeingCopied(ctx context.Context) (bytes int64) {
	var moving []brokerkit.PartitionState
	var wanted []brokerkit.TopicPartition
	for _, t := range n.Metadata().image.Topics {
		for _, p := range t.Partitions {
			if p.Throttled {
				moving = append(moving, p)
				wanted = append(wanted, p.TopicPartition)
			}
		}
	}
	if len(moving) == 0 {
		return 0
	}
	sizes, _ := n.gatherLogSizes(ctx, wanted, progressTimeout) // a broker that does not answer counts as having nothing
	for _, p := range moving {
		for _, id := range p.Adding {
			if !slices.Contains(p.ISR, id) {
				bytes += sizes.largest(p.TopicPartition, p.Replicas) - sizes[id][p.Topic][p.Partition]
			}
		}
	}
	return bytes
}
