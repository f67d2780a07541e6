// Package sharepartitioncore holds the rules of one share partition (KIP-932): what a partition's
// leader knows of one share group's records. It has no goroutine, clock, lock or I/O. Package wiring
// drives it in a broker, and the simulator drives it too.
//
// # A record's life
//
//	available ──Offer──▶ reserved ──Deliver──▶ acquired ──accept──▶ finished
//	   ▲  ▲                 │                   │   │                  ▲
//	   │  └─────Cancel──────┘                   │   └─reject─▶ archiving, with a dead-letter topic
//	   └──release or expiry, below the limit────┘
//
// A release or an expiry at the delivery limit counts as a rejection. In a group with a backoff, a
// released record is waiting before it is available again.
//
// # Memory leads, and the stored state follows
//
// A change is made in memory at once, and is never undone because a write failed. Each [Write] has
// every change that is not yet known to be stored, and the share coordinator only moves its state
// forwards. So writes may overlap, arrive out of order or be repeated, and one that succeeds settles
// all before it. The driver holds each answer back until the write that it depends on is stored:
//
//   - An acknowledgement is confirmed only then, so no later leader can miss it.
//   - Records leave only once their acquisition is stored, as a delivery count. A successor reads the
//     state before it does anything, and that fences this leader's writes. So does a reset of the
//     group's offsets. A leader whose state is out of date therefore hands out nothing.
//
// A fetch that carries acknowledgements needs one write for both. Locks are not stored: releasing,
// renewing or losing one needs no write, below the delivery limit. A backoff and a refund do.
//
// # A fetch
//
//	a := p.Begin(request)
//	while a.Next() names offsets: read the headers of their batches, and a.Offer(them)
//	if it has nothing, and a.Rewind(): do that again
//	send p.TakeWrite(), and report its outcome with p.WriteStored or p.WriteFailed
//	a.Deliver(now), or a.Cancel()
//
// Other events may come between any two steps. Each takes time in proportion to the spans that it
// concerns, however many offsets those hold, and a glance at each chunk of the rest (span_list.go).
package sharepartitioncore
