package client

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// leaderCheckInterval is how often a consumer looks for a leader that it is waiting for.
const leaderCheckInterval = 200 * time.Millisecond

// awaitRanges retries findRanges until each partition has a leader that answers, or ctx ends.
func (c *consumer) awaitRanges(ctx context.Context, sel selection, spec offsetSpec) (map[partition]offsetRange, error) {
	var earlier error
	for {
		ranges, err := c.findRanges(ctx, sel, spec)
		if err != nil && earlier != nil && ctx.Err() != nil {
			return nil, earlier // the earlier error says more than "time ran out"
		}
		if !isFailover(err) || !syncx.Sleep(ctx, leaderCheckInterval) {
			return ranges, err
		}
		earlier = err
	}
}

// isFailover reports whether an error may pass once a partition has a new leader.
func isFailover(err error) bool {
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok && len(shards.Errs) > 0 {
		err = shards.Errs[0].Err
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		switch code {
		case kerr.LeaderNotAvailable, kerr.NotLeaderForPartition, kerr.BrokerNotAvailable, kerr.FencedLeaderEpoch, kerr.UnknownLeaderEpoch:
			return true
		}
	}
	_, onNetwork := errors.AsType[*net.OpError](err)
	return (onNetwork || isHangUp(err)) && !isDenial(err)
}
