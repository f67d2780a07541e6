package sim

// queue is a binary heap of the events to come. It is faster than package container/heap, which would
// allocate each event.
type queue []event

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

func (q *queue) push(e event) {
	*q = append(*q, e)
	events := *q
	i := len(events) - 1
	for i > 0 && e.before(&events[(i-1)/2]) {
		events[i] = events[(i-1)/2]
		i = (i - 1) / 2
	}
	events[i] = e
}

// pop removes the earliest event.
func (q *queue) pop() event {
	events := *q
	n := len(events) - 1
	first, last := events[0], events[n]
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && events[child+1].before(&events[child]) {
			child++
		}
		if last.before(&events[child]) {
			break
		}
		events[i] = events[child]
		i = child
	}
	events[i] = last
	*q = events[:n]
	return first
}
