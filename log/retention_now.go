package log

import "context"

// ApplyRetention applies retention to every log now, without waiting for
// [PoolOptions.RetentionInterval]. It needs no room on the disk. A log that is being
// compacted has its turn afterwards, and errors are logged.
func (p *Pool) ApplyRetention(ctx context.Context) {
	for _, l := range p.openLogs() {
		l.retentionDue.Store(true)
		l.applyRetentionIfDue(ctx)
	}
}
