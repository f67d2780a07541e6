package controller

import (
	"time"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// An EpochRecorder is a [Replicas] that keeps its broker's epoch with its data, as a replica.Manager
// does. That lets the controller recognise an older copy of the data, and elect without waiting
// after a clean stop. Implementing it is optional.
//
// It also declares that the replicas keep the rules of [brokerkit.PartitionState.ELR]: as leader they
// commit nothing while there is one, and as a member they report a lost log before they replace it.
// Only such brokers become eligible leader replicas.
type EpochRecorder interface {
	// RecordedEpoch returns the last epoch recorded, or zero if there is none. Clean is set if the
	// process that recorded it then stopped with all its records on disk.
	RecordedEpoch() (epoch int64, clean bool)
	// RecordEpoch durably records an epoch, before the broker registers under it.
	RecordEpoch(epoch int64) error
}

// recordEpoch writes r's broker epoch to the data directory, and fills in r's
// [controllercore.Continuity] from what the directory held.
//
// It may raise r's epoch: above the directory's, which can be higher than any in a restored store,
// and to the time in milliseconds, in case the store and the directory both went back.
func (m *member) recordEpoch(r *controllercore.Registration) {
	recorder, ok := m.replicas.replicas.(EpochRecorder)
	if !ok {
		return
	}
	r.MinISR = settings.ForTopic(nil, m.cfg.Settings).MinInsyncReplicas
	err := guard.Call("EpochRecorder", func() error {
		epoch, clean := recorder.RecordedEpoch()
		if m.initialContinuity == nil {
			m.initialContinuity = &controllercore.Continuity{FoundEpoch: epoch}
			if clean {
				m.initialContinuity.CleanEpoch = epoch
			}
		}
		r.Epoch = max(r.Epoch, epoch+1, time.Now().UnixMilli())
		r.Continuity = *m.initialContinuity
		if m.lastRegistration != nil {
			// The process has kept running since its last registration, so it has lost nothing.
			r.FoundEpoch = epoch
			r.CleanEpoch = m.lastRegistration.epoch
		}
		r.RecordedEpoch = epoch
		return recorder.RecordEpoch(r.Epoch)
	})
	if err != nil {
		m.log.Warn("could not record the broker epoch in the data directory, so an older copy of it may go unnoticed", "error", err)
		return
	}
	r.RecordedEpoch = r.Epoch
}
