// Package membudget bounds the memory that requests and responses hold across all connections.
// It implements queued.max.request.bytes and request.max.memory.bytes.
//
// A [Budget] is the limit that connections share. Each connection has an [Account] with it. A
// [Claim] is the memory of one buffer or one request, and grows before that memory is allocated.
// An [Allowance] is a request's claim, with a limit of its own. The package only counts: it
// allocates nothing on its callers' behalf.
//
// # Where bytes come from
//
// A claim takes each increase from the first of these that has room, and otherwise waits:
//
//   - The account's reserve. It is small, but covers most requests, and needs no lock.
//   - The pool, which is the budget's limit. A large claim, of more than [OrdinaryBytes], may
//     fill the pool only to a half. A connection that holds nothing and has never released
//     anything may fill it to three quarters. The rest is kept for ordinary requests on the
//     other connections, so neither large requests nor new connections can starve them.
//   - Over the limit, which only one account at a time may be.
//
// # Why it cannot deadlock
//
// A request takes its memory in steps: the frame, the decoded request, the response. With a plain
// semaphore, requests could each hold a part and wait for the rest forever. Here the account
// that is over the limit never waits, so it finishes whatever the others hold. The right then
// passes to a waiter, and nobody waits while it is free. A connection calls
// [Account.WaitWithinLimit] before each request, so the total is at most the limit, the
// reserves, and what one connection has in progress.
//
// # Why a slow client cannot keep memory
//
// While any claim waits, a timer sweeps the accounts. One that holds memory must show progress:
// bytes read, written or released, or work that it is the broker's to finish (see
// [Account.BeginWork]). If it shows none and is in a waiter's way, it is first asked to answer
// early (see [Account.Yield]) and then evicted, which closes its connection. A waiter that still
// gets nothing is refused in the end. Nobody is evicted while nobody waits.
package membudget
