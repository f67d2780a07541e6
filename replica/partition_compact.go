package replica

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"

	"github.com/brokerkit/brokerkit/log"
)

// Compact compacts this replica's log now, its active segment included, whatever its role. A segment
// is left alone while any of it is uncommitted, behind an open transaction, or younger than
// min.compaction.lag.ms. It fails unless the topic is compacted.
func (p *Partition) Compact(ctx context.Context) error {
	if !p.topic.Load().Compact {
		return p.wrap(fmt.Errorf("its cleanup.policy does not include compact: %w", fs.ErrInvalid))
	}
	p.mu.Lock()
	l := p.log
	storageErr := p.storageErr
	p.mu.Unlock()
	if l == nil {
		return p.wrap(storageError{cmp.Or(storageErr, log.ErrClosed)})
	}
	if err := l.Clean(ctx); err != nil {
		return p.wrapLog(err)
	}
	return nil
}
