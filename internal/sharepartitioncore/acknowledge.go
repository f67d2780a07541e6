package sharepartitioncore

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"time"
)

// Package wiring exports these errors, and explains them.
var (
	ErrInvalid = errors.New("invalid acknowledgement")
	ErrNotHeld = errors.New("the member does not hold the record")
)

// The types of acknowledgement. The values are Kafka's.
const (
	// Gap says that an offset has no record.
	Gap int8 = iota
	Accept
	Release
	Reject
	// Renew starts a record's lock again (KIP-1222).
	Renew
)

// An Ack acknowledges consecutive offsets, both ends included.
type Ack struct {
	First, Last int64
	// Types has one type for them all, or one for each.
	Types []int8
	// Cause says why the records failed, for their dead letters.
	Cause string
	// Refund makes a release take the delivery back: it is not counted, and no backoff follows.
	Refund bool
	// Late is set for locks that the member had in another session, or under another leader. It applies to
	// those that this leader has inherited or that FormerMember holds, and other offsets are ignored.
	Late         bool
	FormerMember string
	// Unreceived, with Late, is for whatever an answer that was lost may have carried. It leaves inherited
	// locks alone, since those may be of a member that has died.
	Unreceived bool
}

// MaxCauseBytes is the length of the longest cause.
const MaxCauseBytes = 2048

// CheckAcks returns [ErrInvalid] unless one partition's acknowledgements are well formed.
func CheckAcks(acks []Ack) error {
	previous := int64(-1)
	for _, a := range acks {
		switch {
		case a.First <= previous || a.Last < a.First || a.Last == endless:
			return fmt.Errorf("%w: offsets must ascend from 0 without overlap, and %d to %d do not", ErrInvalid, a.First, a.Last)
		case len(a.Types) != 1 && int64(len(a.Types)) != a.Last-a.First+1:
			return fmt.Errorf("%w: offsets %d to %d have %d types, and need one for all or one each", ErrInvalid, a.First, a.Last, len(a.Types))
		case len(a.Cause) > MaxCauseBytes:
			return fmt.Errorf("%w: its cause has %d bytes, and the limit is %d", ErrInvalid, len(a.Cause), MaxCauseBytes)
		}
		for _, t := range a.Types {
			if t < Gap || t > Renew {
				return fmt.Errorf("%w: %d is not a type", ErrInvalid, t)
			}
			if t == Renew && a.Late {
				return fmt.Errorf("%w: a late one cannot renew", ErrInvalid)
			}
		}
		previous = a.Last
	}
	return nil
}

// A run is offsets, from one to just below another, with the same type of acknowledgement.
type run struct {
	from, to int64
	ackType  int8
	// ack is the one that it is part of.
	ack *Ack
}

func runs(acks []Ack) iter.Seq[run] {
	return func(yield func(run) bool) {
		for n := range acks {
			a := &acks[n]
			r := run{from: a.First, ackType: a.Types[0], ack: a}
			for i, t := range a.Types {
				if t == r.ackType {
					continue
				}
				r.to = a.First + int64(i)
				if !yield(r) {
					return
				}
				r.from = r.to
				r.ackType = t
			}
			r.to = a.Last + 1
			if !yield(r) {
				return
			}
		}
	}
}

// Acknowledge applies all of a member's acknowledgements, or after an error none. They may be
// confirmed once the write that it returns is stored. Offsets below the start offset are ignored.
func (p *Partition) Acknowledge(now time.Time, member string, acks []Ack) (WriteID, error) {
	if err := CheckAcks(acks); err != nil {
		return 0, err
	}
	for r := range runs(acks) {
		if err := p.checkHeld(member, r); err != nil {
			return 0, err
		}
	}
	var renewed *lock
	var needsWrite bool
	for r := range runs(acks) {
		if r.ackType == Renew && renewed == nil {
			renewed = &lock{member: member, expires: now.Add(p.opts.LockDuration)}
		}
		// Below the start nothing changes, but the start itself may not be stored yet. Nor may what a late
		// acknowledgement repeats.
		needsWrite = needsWrite || r.ack.Late || r.ackType != Renew && r.ackType != Release
		for at := max(r.from, p.StartOffset()); at < r.to; {
			s := p.spans.at(at)
			// A finished span is not split, or gaps could make any number of spans.
			if s.status == acquired && (!r.ack.Late || p.takesLate(&s, r.ack)) {
				held := p.spans.isolate(at, min(s.to, r.to))
				p.acknowledge(now, held, r, renewed)
				needsWrite = needsWrite || r.ack.Refund || held.status != available && held.status != acquired
			}
			at = s.to
		}
	}
	p.normalize()
	if !needsWrite {
		return 0, nil
	}
	return p.writes.latest(), nil
}

func (p *Partition) checkHeld(member string, r run) error {
	if r.ack.Late {
		return nil
	}
	if r.to > p.end() && p.end() > p.StartOffset() {
		return fmt.Errorf("%w: offset %d is past all that were delivered", ErrInvalid, r.to-1)
	}
	for s := range p.spans.read(r.from, anyChunk) {
		switch {
		case s.from >= r.to:
			return nil
		case s.status == finished && r.ackType == Gap:
		case s.status != acquired || s.lock.member != member:
			return fmt.Errorf("%w at offset %d: its lock may have run out, or its leader changed", ErrNotHeld, max(s.from, r.from))
		case r.ackType == Renew && !p.opts.Renew:
			return fmt.Errorf("%w any longer than its lock: share.renew.acknowledge.enable is false", ErrNotHeld)
		}
	}
	return nil
}

func (p *Partition) acknowledge(now time.Time, s *span, r run, renewed *lock) {
	switch r.ackType {
	case Gap:
		p.finish(s)
	case Accept:
		p.counts.Accepted += s.len()
		p.finish(s)
	case Release:
		p.counts.Released += s.len()
		p.releaseForMember(now, s, r.ack.Refund)
	case Reject:
		p.counts.Rejected += s.len()
		p.giveUp(s, true)
	case Renew:
		s.lock = renewed
	}
	if s.status == archiving {
		s.cause = r.ack.Cause
	}
}

func (p *Partition) releaseForMember(now time.Time, s *span, refund bool) {
	if refund && s.refunds < math.MaxInt16 {
		p.store(s, state{status: available, deliveries: s.deliveries - 1, refunds: s.refunds + 1})
		p.release(s) // the limit may have been lowered
		return
	}
	p.release(s)
	if s.status == available {
		p.backOff(s, now)
	}
}
