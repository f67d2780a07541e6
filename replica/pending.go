package replica

import "context"

// WaitLeader is [Pending.Wait] as if the batch had been appended with [AcksLeader]. It lets
// a caller bound the wait for the followers apart from the wait for this broker's disk.
func (w Pending) WaitLeader(ctx context.Context) error {
	w.ticket = w.ticket.OnLeader()
	return w.Wait(ctx)
}
