package importer

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Partitions that have the same leaders in both clusters share their requests. A lane is a list of
// such partitions, in order, that one goroutine works on. Several lanes keep both clusters busy.
const (
	maxLanes          = 8
	lanesPerLeaders   = 4
	maxLanePartitions = 250
)

// A side picks what is known of a partition in one of the clusters.
type side func(*partition) *replicaState

func sourceSide(p *partition) *replicaState { return &p.source }
func targetSide(p *partition) *replicaState { return &p.target }

// A round makes one exchange for a lane. It returns the partitions that need another, which are none
// that have failed.
type round func(ctx context.Context, lane []*partition) (unfinished []*partition, err error)

// inLanes repeats rounds until each partition is finished or has failed. A failure that may pass
// stops no other partition.
func (r *run) inLanes(ctx context.Context, stage Stage, partitions []*partition, next round) (failure error) {
	lanes := splitIntoLanes(partitions)
	failures := make([]error, len(lanes))
	working, ctx := errgroup.WithContext(ctx)
	working.SetLimit(maxLanes)
	done := make(chan error, 1)
	go func() {
		for i, lane := range lanes {
			working.Go(func() error {
				failures[i] = finishLane(ctx, lane, next)
				if isTransient(failures[i]) {
					return nil
				}
				return failures[i]
			})
		}
		done <- working.Wait()
	}()
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			r.showProgress(stage)
		case failure = <-done:
			for _, err := range failures {
				failure = worse(failure, err)
			}
			return failure
		}
	}
}

func finishLane(ctx context.Context, lane []*partition, next round) (failure error) {
	for len(lane) > 0 && (failure == nil || isTransient(failure)) {
		var err error
		lane, err = next(ctx, lane)
		failure = worse(failure, err)
	}
	return failure
}

func splitIntoLanes(partitions []*partition) (lanes [][]*partition) {
	for _, shared := range groupBy(partitions, func(p *partition) [2]int32 { return [2]int32{p.source.leader, p.target.leader} }) {
		size := min((len(shared)+lanesPerLeaders-1)/lanesPerLeaders, maxLanePartitions)
		lanes = slices.AppendSeq(lanes, slices.Chunk(shared, size))
	}
	return lanes
}

// groupBy keeps the order within each group, and that of the groups' first members.
func groupBy[K comparable](partitions []*partition, key func(*partition) K) (groups [][]*partition) {
	indexes := map[K]int{}
	for _, p := range partitions {
		i, seen := indexes[key(p)]
		if !seen {
			i = len(groups)
			indexes[key(p)] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], p)
	}
	return groups
}

func byTopic(partitions []*partition) [][]*partition {
	return groupBy(partitions, func(p *partition) *topic { return p.topic })
}
