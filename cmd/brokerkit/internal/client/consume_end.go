package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A new leader gives no latest offset until enough followers have caught up. That mostly
// takes a moment, but while they are down or full it never happens. The leader still serves
// the records that it knows to be committed. So those are printed, and then the command fails,
// since there may be more.

// endWait is how long a leader is given to learn its latest offset.
const endWait = time.Second

// findRanges is [session.resolveOffsets], but falls back on the high watermark of a leader that cannot
// give its latest offset within endWait.
func (c *consumer) findRanges(ctx context.Context, sel selection, spec offsetSpec) (map[partition]offsetRange, error) {
	until := time.Now().Add(min(endWait, c.timeout/2))
	for time.Now().Before(until) {
		ranges, err := c.resolveOffsets(ctx, sel, spec)
		if !errors.Is(err, kerr.OffsetNotAvailable) {
			return ranges, err
		}
		if !syncx.Sleep(ctx, endWait/10) {
			return nil, ctx.Err()
		}
	}
	if spec.kind != atStart && spec.kind != atOffset {
		return c.resolveOffsets(ctx, sel, spec)
	}
	return c.resolveOffsetsWith(ctx, sel, spec, func(tp partition, start int64) (int64, error) {
		end, err := c.readableEnd(ctx, tp, start)
		message := fmt.Sprintf("it was read up to offset %d, and its leader cannot tell whether more is committed: too few followers have caught up", end)
		c.unknownEnd = refusal("partition "+tp.String(), kerr.OffsetNotAvailable, message)
		return end, err
	})
}

func (c *consumer) readableEnd(ctx context.Context, tp partition, start int64) (int64, error) {
	answer, err := c.fetchOneBatch(ctx, tp, start)
	if err != nil {
		return 0, err
	}
	if answer == nil {
		return 0, kerr.OffsetNotAvailable
	}
	if !c.uncommitted {
		return answer.LastStableOffset, kerr.ErrorForCode(answer.ErrorCode)
	}
	return answer.HighWatermark, kerr.ErrorForCode(answer.ErrorCode)
}

// finalError returns the result of a run that met no other error: unknownEnd, unless --count was reached.
func (c *consumer) finalError() error {
	if c.count > 0 && c.printed == c.count {
		return nil
	}
	return c.unknownEnd
}
