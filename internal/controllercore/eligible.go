package controllercore

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// Eligible leader replicas (KIP-966).
//
// The high watermark stands still while the ISR is smaller than min.insync.replicas. So a
// replica that leaves such an ISR keeps every committed record, and stays eligible to lead: it
// moves to the ELR. That is emptied when the ISR is large enough again.
//
// The leader commits nothing while its state has an ELR, whatever it takes the setting to be.
// So the two need not hear of a change to the setting at the same moment. A broker of an earlier
// release knows nothing of this, and is neither put in an ELR nor left to lead beside one.

// ELRFormat is the first format in which every controller keeps the ELRs up to date. Until then, one
// that does says so in [ELRTermsKey] as it raises the controller epoch.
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

// eligibility is the part of a partition's record that a controller of an earlier release
// drops. Without it, elections are as safe as that release's.
type eligibility struct {
	ELR ids `json:"elr,omitempty"`
	// Unverified holds the members of the ISR and ELR that may have come back with less than they
	// had: their brokers did not stop cleanly, and no comparison has cleared them since.
	Unverified ids `json:"unverified,omitempty"`
	// Uncompared is as in [brokerkit.PartitionState]. While one of them is in the ELR,
	// ProvisionalEpoch is the first leader epoch that began without it.
	Uncompared       ids   `json:"uncompared,omitempty"`
	ProvisionalEpoch int32 `json:"provisional_epoch,omitempty"`
	// Refused holds the replicas whose refusal to follow has had its election.
	Refused ids `json:"refused,omitempty"`
	// UncleanEpoch and UnverifiedEpoch are as in [brokerkit.PartitionState].
	UncleanEpoch    int32 `json:"unclean_epoch,omitempty"`
	UnverifiedEpoch int32 `json:"unverified_epoch,omitempty"`
	// Distrusted is set from [Core.distrust] until the next leader is elected.
	Distrusted bool `json:"distrusted,omitempty"`
}

// sameForBrokers reports whether brokers need not hear of the difference.
func (e *eligibility) sameForBrokers(other *eligibility) bool {
	return slices.Equal(e.ELR, other.ELR) && slices.Equal(e.Uncompared, other.Uncompared)
}

func (e *eligibility) sameForController(other *eligibility) bool {
	return slices.Equal(e.Unverified, other.Unverified) && slices.Equal(e.Refused, other.Refused) && e.Distrusted == other.Distrusted
}

// eligible returns, in replica order, those that may lead without an unclean election.
func (r *partitionRecord) eligible() ids {
	return r.Replicas.where(func(id brokerkit.BrokerID) bool {
		return (r.ISR.has(id) || r.ELR.has(id) || r.Distrusted) && !r.Lost.has(id) && !r.Failed.has(id)
	})
}

// knowsELR reports whether the broker's release does.
func (c *Core) knowsELR(id brokerkit.BrokerID) bool {
	return c.brokers[id] != nil && c.brokers[id].MinISR > 0
}

// minISR returns the smallest ISR with which the given broker, as leader, commits records.
func (c *Core) minISR(t *topic, r *partitionRecord, leader brokerkit.BrokerID) int {
	static := c.cfg.Settings
	if c.knowsELR(leader) {
		static = map[string]string{"min.insync.replicas": strconv.Itoa(c.brokers[leader].MinISR)}
	}
	s := settings.ForTopic(t.Settings, c.settings[leader], c.settings[AllBrokers], static)
	return min(s.MinInsyncReplicas, len(r.Replicas)-len(r.adding()))
}

// updateEligibility draws the consequences of the draft's ISR, given the partition's present one.
func (c *Core) updateEligibility(p *partition, d *draft) {
	d.ELR = d.Replicas.where(func(id brokerkit.BrokerID) bool {
		was := p.ISR.has(id) || d.ELR.has(id)
		return was && !d.ISR.has(id) && !d.Lost.has(id) && !d.ineligible.has(id) && c.knowsELR(id)
	})
	led := d.Leader != brokerkit.NoBroker
	if led && len(d.ELR) > 0 && (!c.knowsELR(d.Leader) || len(d.ISR) >= c.minISR(p.topic, &d.partitionRecord, d.Leader)) {
		d.ELR = nil
	}
	d.Uncompared = d.Replicas.where(d.Uncompared.has).without(d.ISR...)
	if !slices.ContainsFunc(d.Uncompared, d.ELR.has) {
		d.ProvisionalEpoch = 0
	}
	d.Unverified = d.Replicas.where(func(id brokerkit.BrokerID) bool {
		cleared := led && len(d.Uncompared) == 0 && d.ISR.has(id) && !d.Suspect.has(id)
		return d.Unverified.has(id) && !cleared && (d.ISR.has(id) || d.ELR.has(id))
	})
	joined := d.ISR.without(p.ISR...)
	d.Refused = d.Replicas.where(d.Refused.has).without(joined...)
}

// markEpoch notes how the draft's new leader epoch began.
func (d *draft) markEpoch() {
	if d.Unclean {
		d.UncleanEpoch = d.LeaderEpoch
	}
	if d.Unclean || d.mayLack {
		d.UnverifiedEpoch = d.LeaderEpoch
	}
	if d.ProvisionalEpoch == 0 && slices.ContainsFunc(d.Uncompared, d.ELR.has) {
		d.ProvisionalEpoch = d.LeaderEpoch
	}
}

// inheritEligibility is applied to each record as it is loaded. A controller of an earlier release
// may have let a member of the ELR lose its disk, or the watermark move, and left the record as it was.
func (c *Core) inheritEligibility(p *partition) {
	if p.ControllerEpoch >= c.cfg.ELRSince {
		return
	}
	p.Unverified = p.Unverified.with(p.Suspect...).where(p.ISR.has)
	if len(p.ELR) > 0 {
		p.ELR, p.ProvisionalEpoch, p.ControllerEpoch = nil, 0, c.cfg.Epoch
		p.PartitionEpoch++
		c.dirty.partitions[p] = true
	}
}
