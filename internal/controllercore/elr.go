package controllercore

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// Eligible leader replicas (ELR, KIP-966).
//
// The goal is to survive the loss of the last member of the ISR. The high watermark does not
// advance while the ISR is smaller than min.insync.replicas. So a replica whose departure leaves
// the ISR that small still holds every committed record, and remains eligible to lead: it moves to
// the ELR. The ELR is emptied when the ISR is large enough again. A replica also leaves it when it
// is found to have lost data, and at an unclean election.
//
// The invariant is that nothing is committed while the ELR has a member. The leader enforces it by
// looking at the ELR itself, whatever it believes min.insync.replicas to be. So the leader and the
// controller need not learn of a change to that setting at the same moment.
//
// A broker of an earlier release knows nothing of this. It is never put in an ELR, and a partition
// that it leads has none.

// ELRFormat is the first format in which every controller keeps the ELRs up to date. In earlier
// formats, a controller that does so records its term in [ELRTermsKey] as it raises the controller
// epoch.
const ELRFormat = 2

// ELRTermsKey holds the first and last controller epochs of the latest unbroken run of such terms.
const ELRTermsKey = "/state/elr_terms"

// ExtendELRTerms returns [Config.ELRSince] and the next value of [ELRTermsKey] for a new term.
func ExtendELRTerms(value []byte, epoch int32) (since int32, next []byte) {
	var last int32
	if _, err := fmt.Sscan(string(value), &since, &last); err != nil || last != epoch-1 {
		since = epoch
	}
	return since, fmt.Appendf(nil, "%d %d", since, epoch)
}

// eligibility is the part of a partition's record that a controller of an earlier release does not
// know, and drops when it rewrites the record. Without it, elections are only as safe as that
// release's.
type eligibility struct {
	ELR ids `json:"elr,omitempty"`
	// Unverified holds the members of the ISR and ELR that may have come back with less than they
	// had: their brokers did not stop cleanly, and no comparison has cleared them since.
	Unverified ids `json:"unverified,omitempty"`
	// Uncompared is as in [brokerkit.PartitionState]. While one of them is in the ELR,
	// ProvisionalEpoch is the first leader epoch that began without it.
	Uncompared       ids   `json:"uncompared,omitempty"`
	ProvisionalEpoch int32 `json:"provisional_epoch,omitempty"`
	// Refused holds the followers that refused to truncate, and for which the election has already
	// been held again.
	Refused ids `json:"refused,omitempty"`
	// Unreconciled holds the replicas outside the ISR that have been Uncompared or Refused. Those two end
	// with a report or a restart. This lasts until the replica is in the ISR, or an unclean election.
	Unreconciled ids `json:"unreconciled,omitempty"`
	// UncleanEpoch and UnverifiedEpoch are as in [brokerkit.PartitionState].
	UncleanEpoch    int32 `json:"unclean_epoch,omitempty"`
	UnverifiedEpoch int32 `json:"unverified_epoch,omitempty"`
	// Distrusted is set from [Core.markDistrusted] until the next leader is elected.
	Distrusted bool `json:"distrusted,omitempty"`
}

// sameForBrokers compares the sets that are sent to brokers.
func (e *eligibility) sameForBrokers(other *eligibility) bool {
	return slices.Equal(e.ELR, other.ELR) && slices.Equal(e.Uncompared, other.Uncompared)
}

// sameForController compares the fields that are only stored.
func (e *eligibility) sameForController(other *eligibility) bool {
	return slices.Equal(e.Unverified, other.Unverified) && slices.Equal(e.Refused, other.Refused) &&
		slices.Equal(e.Unreconciled, other.Unreconciled) && e.Distrusted == other.Distrusted
}

// eligible returns, in replica order, those that may lead without an unclean election.
func (r *partitionRecord) eligible() ids {
	return r.Replicas.where(func(id brokerkit.BrokerID) bool {
		return (r.ISR.has(id) || r.ELR.has(id) || r.Distrusted) && !r.Lost.has(id) && !r.Failed.has(id)
	})
}

// supportsELR reports whether the broker runs a release that knows about the ELR.
func (c *Core) supportsELR(id brokerkit.BrokerID) bool {
	return c.brokers[id] != nil && c.brokers[id].MinISR > 0
}

// minISR returns the smallest ISR with which the given broker, as leader, commits records.
func (c *Core) minISR(t *topic, r *partitionRecord, leader brokerkit.BrokerID) int {
	static := c.cfg.Settings
	if c.supportsELR(leader) {
		static = map[string]string{"min.insync.replicas": strconv.Itoa(c.brokers[leader].MinISR)}
	}
	s := settings.ForTopic(t.Settings, c.settings[leader], c.settings[AllBrokers], static)
	return min(s.MinInsyncReplicas, len(r.Replicas)-len(r.adding()))
}

// updateEligibility brings the draft's ELR and related sets in line with its ISR. p still has the
// ISR from before the change.
func (c *Core) updateEligibility(p *partition, d *partitionDraft) {
	d.ELR = d.Replicas.where(func(id brokerkit.BrokerID) bool {
		was := p.ISR.has(id) || d.ELR.has(id)
		return was && !d.ISR.has(id) && !d.Lost.has(id) && !d.ineligible.has(id) && c.supportsELR(id)
	})
	hasLeader := d.Leader != brokerkit.NoBroker
	if hasLeader && len(d.ELR) > 0 && (!c.supportsELR(d.Leader) || len(d.ISR) >= c.minISR(p.topic, &d.partitionRecord, d.Leader)) {
		d.ELR = nil
	}
	d.Uncompared = d.Replicas.where(d.Uncompared.has).without(d.ISR...)
	if !slices.ContainsFunc(d.Uncompared, d.ELR.has) {
		d.ProvisionalEpoch = 0
	}
	d.Unverified = d.Replicas.where(func(id brokerkit.BrokerID) bool {
		cleared := hasLeader && len(d.Uncompared) == 0 && d.ISR.has(id) && !d.Suspect.has(id)
		return d.Unverified.has(id) && !cleared && (d.ISR.has(id) || d.ELR.has(id))
	})
	joined := d.ISR.without(p.ISR...)
	d.Refused = d.Replicas.where(d.Refused.has).without(joined...)
	d.Unreconciled = d.Replicas.where(d.mayHaveOnlyCopy)
}

// recordEpochStart records whether the draft's new leader epoch is unclean, unverified or
// provisional.
func (d *partitionDraft) recordEpochStart() {
	if d.Unclean {
		d.UncleanEpoch = d.LeaderEpoch
	}
	if d.Unclean || d.mayLackRecords {
		d.UnverifiedEpoch = d.LeaderEpoch
	}
	if d.ProvisionalEpoch == 0 && slices.ContainsFunc(d.Uncompared, d.ELR.has) {
		d.ProvisionalEpoch = d.LeaderEpoch
	}
}

// dropUntrustedELR is applied to each record as it is loaded. It drops the ELR if a controller of
// an earlier release may have run since the record was written. That controller may have let a
// member of the ELR lose its disk, or the high watermark advance, without changing the record.
func (c *Core) dropUntrustedELR(p *partition) {
	if p.ControllerEpoch >= c.cfg.ELRSince {
		return
	}
	p.Unverified = p.Unverified.with(p.Suspect...).where(p.ISR.has)
	if len(p.ELR) > 0 {
		p.ELR = nil
		p.ProvisionalEpoch = 0
		p.ControllerEpoch = c.cfg.Epoch
		p.PartitionEpoch++
		c.dirty.partitions[p] = true
	}
}
