package controller

import (
	"context"
	"errors"

	"github.com/brokerkit/brokerkit/internal/guard"
)

const opReportDisk op = "report_disk"

// DiskReporter is optional for [Replicas], and a replica.Manager is one. While a broker's
// disk is full, it leads only those partitions that no in-sync replica with room can.
type DiskReporter interface {
	// DiskFull reports whether the disk is full. The channel is closed when that changes.
	DiskFull() (full bool, changed <-chan struct{})
}

// diskFull asks the replicas whether the disk is full. Replicas that are not a [DiskReporter]
// always have room.
func (m *member) diskFull() (full bool, changed <-chan struct{}) {
	if reporter, ok := m.replicas.replicas.(DiskReporter); ok {
		logPanic(m.log, guard.Call("DiskReporter.DiskFull", func() error {
			full, changed = reporter.DiskFull()
			return nil
		}))
	}
	return full, changed
}

// reportDisk sends the controller the state of the disk whenever it differs from what the metadata
// shows, until ctx ends. Comparing with the metadata also corrects a report that arrived late, or
// that a controller lost.
func (m *member) reportDisk(ctx context.Context, reg *registration) {
	warned := false
	for {
		metadataChanged := m.Changed()
		full, diskChanged := m.diskFull()
		self, listed := m.Metadata().Broker(m.cfg.ID)
		if listed && self.Epoch == reg.epoch && self.DiskFull != full {
			_, err := m.callController(ctx, request{Op: opReportDisk, From: m.caller(), DiskFull: full})
			if errors.Is(err, ErrInvalidRequest) && !warned {
				warned = true
				m.log.Warn("the controller runs an earlier release, so it does not move leadership off a full disk", "error", err)
			}
		}
		select {
		case <-metadataChanged:
		case <-diskChanged:
		case <-ctx.Done():
			return
		}
	}
}
