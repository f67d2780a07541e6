package history

// producers has the event that first gave out each producer id and epoch.
type producers map[producer]Event

type producer struct {
	id    int64
	epoch int16
}

func (p producers) take(v *Verdict, e Event) {
	key := producer{e.Producer, e.Epoch}
	if first, issued := p[key]; issued {
		v.report(Reissued, "%d with epoch %d went to %s at %v, and to %s at %v", e.Producer, e.Epoch, first.Client, first.At, e.Client, e.At)
		return
	}
	p[key] = e
}
