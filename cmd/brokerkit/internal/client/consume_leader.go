package client

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// leaderCheckInterval is how often a consumer looks for a leader that it is waiting for.
const leaderCheckInterval = 200 * time.Millisecond

// awaitSpans is findSpans, tried until each partition has a leader that answers or ctx ends.
func (c *consumer) awaitSpans(ctx context.Context, sel selection, pos position) (map[partition]span, error) {
	var earlier error
	for {
		spans, err := c.findSpans(ctx, sel, pos)
		if err != nil && earlier != nil && ctx.Err() != nil {
			return nil, earlier // which says more than that time ran out
		}
		if !isFailover(err) || pause(ctx, leaderCheckInterval) != nil {
			return spans, err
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
