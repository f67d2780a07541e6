package sharepartitioncore

import "time"

// A Request is one member's fetch from one partition.
type Request struct {
	Member string
	// MaxRecords, and [Options.MaxInFlight], are exceeded to complete a batch unless Strict is set
	// (KIP-1206).
	MaxRecords int64
	Strict     bool
	// HasOtherRecords is set if the fetch has taken records of other partitions.
	HasOtherRecords bool
}

// Wanted is the part of the log that an acquisition would take next: the batches with offsets from
// From to just below To, until they have so many records.
type Wanted struct{ From, To, Records int64 }

// A Batch is the header of one of the log's.
type Batch struct {
	First, Last int64
	// Records is zero if there is nothing to deliver, as in a control batch or an aborted one.
	Records int64
}

// Acquired is consecutive offsets, both ends included, that a member is given.
type Acquired struct {
	First, Last int64
	Deliveries  int16
}

// An Acquisition gathers the records for one request. If it gets any, it must end with Deliver or Cancel.
type Acquisition struct {
	p    *Partition
	req  Request
	lock lock
	// Only offsets from next to just below limit may still be taken, so its batches ascend.
	next, limit int64
	// began is the first value of next, or zero if there is no going back.
	began    int64
	records  int64
	acquired []Acquired
	write    WriteID
	failing  bool
}

// Begin starts an acquisition. It changes nothing.
func (p *Partition) Begin(req Request) *Acquisition {
	first := p.firstInTurn()
	return &Acquisition{p: p, req: req, lock: lock{member: req.Member}, next: first, began: first, limit: endless}
}

// Rewind is for an acquisition that has found nothing. It reports whether that began above retries that
// are due, which it then turns to.
func (a *Acquisition) Rewind() bool {
	if a.began == 0 || len(a.acquired) > 0 {
		return false
	}
	due := a.p.longestDue()
	if due >= a.began {
		return false
	}
	a.began = 0
	a.next = due
	a.limit = endless
	return true
}

// NextAvailable returns the first offset that an acquisition would want, which may be beyond the
// log's end. Until it falls or the log grows, a fetch that found nothing need not look again.
func (p *Partition) NextAvailable() (offset int64, ok bool) {
	a := Acquisition{p: p, req: Request{MaxRecords: 1}, limit: endless}
	wanted, ok := a.Next()
	return wanted.From, ok
}

// Acquired returns the offsets that it has, in order.
func (a *Acquisition) Acquired() []Acquired { return a.acquired }

// Records returns how many records those are at most.
func (a *Acquisition) Records() int64 { return a.records }

// Failing reports whether its records have failed so often that the fetch must take no others.
func (a *Acquisition) Failing() bool { return a.failing }

// Write returns the write that must be stored before Deliver.
func (a *Acquisition) Write() WriteID { return a.write }

func (a *Acquisition) wantsMore() bool {
	return a.records < a.req.MaxRecords && a.next < a.limit && a.p.IsStored(a.p.writes.blocking)
}

// Next says what to read, unless the acquisition can take no more.
func (a *Acquisition) Next() (Wanted, bool) {
	if !a.wantsMore() {
		return Wanted{}, false
	}
	p := a.p
	s := p.firstWithRoom(a.next)
	if s == nil || s.from >= a.limit {
		return Wanted{}, false
	}
	records := min(a.req.MaxRecords-a.records, p.roomIn(s, p.opts.MaxInFlight))
	return Wanted{From: max(s.from, a.next), To: min(s.to, a.limit), Records: records}, true
}

// Offer takes the consecutive batches that a read from an offset has found, and reserves what it can
// of them. Offsets that the read passed over have been compacted away. It returns the indexes of the
// batches to send.
func (a *Acquisition) Offer(from int64, batches []Batch) (send []int) {
	p := a.p
	a.next = max(a.next, from)
	for i, b := range batches {
		if !a.wantsMore() {
			break
		}
		p.skip(a.next, b.First)
		a.next = max(a.next, b.First)
		if b.Records == 0 {
			p.skip(a.next, b.Last+1)
		} else if taken := a.takeFrom(b); taken > 0 {
			a.records += min(taken, b.Records)
			send = append(send, i)
		}
		a.next = max(a.next, b.Last+1)
	}
	p.normalize()
	return send
}

// takeFrom reserves offsets of one batch, and returns how many.
func (a *Acquisition) takeFrom(b Batch) (taken int64) {
	p := a.p
	room := int64(endless)
	if left := a.req.MaxRecords - a.records; a.req.Strict && b.Records > left {
		room = left
	}
	maxInFlight := p.opts.MaxInFlight
	if !a.req.Strict && p.roomForNew(maxInFlight) > 0 {
		maxInFlight = maxActive
	}
	for at := max(a.next, p.StartOffset()); at <= b.Last && taken < room; {
		s := p.spans.at(at)
		if s.status == available {
			a.isolateFailing(s, at)
			n := min(min(s.to, b.Last+1, a.limit)-at, room-taken, p.roomIn(&s, maxInFlight))
			taken += a.reserve(at, n)
		}
		at = s.to
	}
	return taken
}

// isolateFailing lowers the limit if the records in a span, from an offset on, have failed often.
// One of them may be what kills its consumer, and the rest should not be given up with it. So from
// half the delivery limit on they are delivered apart from others, half as many each time, and
// singly on the last attempt.
func (a *Acquisition) isolateFailing(s span, from int64) {
	deliveryLimit := a.p.opts.DeliveryLimit
	switch {
	case s.deliveries < max(2, deliveryLimit-deliveryLimit/2) || a.limit != endless:
	case len(a.acquired) > 0 || a.req.HasOtherRecords:
		a.limit = from
	case s.deliveries == deliveryLimit-1:
		a.limit = from + 1
		a.failing = true
	default:
		a.limit = from + max(1, (s.to-from)/2)
		a.failing = true
	}
}

// reserve takes n offsets of one available span, if n is positive, and returns how many it took.
func (a *Acquisition) reserve(from, n int64) int64 {
	if n <= 0 {
		return 0
	}
	p := a.p
	p.load.add(loadOfTaking(p.spans.at(from), n))
	s := p.spans.isolate(from, from+n)
	if len(a.acquired) == 0 {
		p.retriesFirst = s.deliveries == 0
	}
	p.store(s, state{status: reserved, deliveries: s.deliveries + 1, refunds: s.refunds, lock: &a.lock})
	a.write = s.write
	if last := len(a.acquired) - 1; last >= 0 && a.acquired[last].Last+1 == from && a.acquired[last].Deliveries == s.deliveries {
		a.acquired[last].Last += n
	} else {
		a.acquired = append(a.acquired, Acquired{First: from, Last: s.to - 1, Deliveries: s.deliveries})
	}
	return n
}

// Deliver reports whether the records may be sent, and starts their lock. If their write is not
// stored, it cancels the acquisition.
func (a *Acquisition) Deliver(now time.Time) bool {
	p := a.p
	if !p.IsStored(a.write) {
		a.Cancel()
		return false
	}
	a.lock.expires = now.Add(p.opts.LockDuration)
	p.spans.edit(chunksWith(reserved), func(s *span) {
		if s.lock != &a.lock {
			return
		}
		s.status = acquired
		p.counts.Delivered += s.len()
		if s.deliveries >= p.opts.DeliveryLimit { // see storedRange
			s.write = p.writes.changed()
		}
	})
	p.normalize()
	return true
}

// Cancel gives back records that were not sent, without counting the delivery. Nothing more is
// acquired until their write is stored, so that while the coordinator is away, fetches do not each
// wait for it in vain.
func (a *Acquisition) Cancel() {
	p := a.p
	p.writes.blocking = max(p.writes.blocking, a.write)
	p.spans.edit(chunksWith(reserved), func(s *span) {
		if s.lock == &a.lock {
			s.deliveries--
			p.release(s)
		}
	})
	p.normalize()
}
