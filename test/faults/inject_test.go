package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/test/internal/history"
	"github.com/brokerkit/brokerkit/test/internal/netns"
)

// attempt is one fault being applied.
type attempt struct {
	*load
	fault
	rng     *rand.Rand
	targets []*node
	// struck is closed once the fault is in effect.
	struck chan struct{}
	// repair, if set, is what an operator must do after the round.
	repair func() error
}

// suffer applies a round's faults, ends them, and waits for the cluster to recover.
func (l *load) suffer(faults round) error {
	md, err := l.nodes[0].metadata()
	first := 0
	if err == nil { // otherwise any order will do
		first = max(0, int(md.ControllerID)-1)
	}
	ranked := slices.Concat(l.nodes[first:], l.nodes[:first])

	var running sync.WaitGroup
	var attempts []*attempt
	for _, f := range faults {
		a := &attempt{load: l, fault: f, rng: rand.New(rand.NewPCG(f.seed, 0)), struck: make(chan struct{})}
		for _, rank := range f.victims {
			a.targets = append(a.targets, ranked[rank])
		}
		attempts = append(attempts, a)
		running.Go(func() {
			if err := a.apply(); err != nil {
				l.fail(fmt.Errorf("%v: %w", f.kind, err))
			}
		})
		if f.kind.destroys() { // nothing else begins until it has
			select {
			case <-a.struck:
			case <-l.ctx.Done():
			}
		}
	}
	running.Wait()
	if repair := attempts[0].repair; repair != nil {
		if err := repair(); err != nil {
			return err
		}
	}
	return l.awaitRecovery()
}

func (a *attempt) apply() error {
	if !sleep(a.ctx, a.after) {
		return nil
	}
	what := a.kind.String()
	for _, n := range a.targets {
		what += fmt.Sprint(" ", n.id)
	}
	a.record(history.Event{Kind: history.Fault, Text: timeOfDay() + what})
	defer a.note("end of %s", what)
	return [kinds]func() error{
		kill: a.kill, pause: a.pause, partition: a.partition, oneWay: a.oneWay, storeLoss: a.loseStore,
		fullDisk: a.fillDisks, wipe: a.wipe, flip: a.flip, deletion: a.recreate,
		reassign: func() error { return a.reassign(a.rng) },
	}[a.kind]()
}

func (a *attempt) kill() (err error) {
	for _, n := range a.targets { // so that none outlives another
		n.signal(syscall.SIGSTOP)
	}
	for _, n := range a.targets {
		n.kill()
	}
	for _, n := range a.targets {
		sleep(a.ctx, a.lasts/time.Duration(len(a.targets)))
		err = errors.Join(err, n.start())
	}
	return err
}

func (a *attempt) pause() error {
	for _, n := range a.targets {
		n.signal(syscall.SIGSTOP)
		defer n.signal(syscall.SIGCONT)
	}
	sleep(a.ctx, a.lasts)
	return nil
}

// partition cuts the targets off both ways.
func (a *attempt) partition() error {
	links := a.outward()
	for _, l := range links {
		links = append(links, netns.Link{From: l.To, To: l.From})
	}
	return a.cut(links)
}

// oneWay drops what the targets send, or what they are sent. Since that soon stalls TCP
// both ways, half the time it spares the connections that the other side opens.
func (a *attempt) oneWay() error {
	inward, byPort := a.rng.IntN(2) == 0, a.rng.IntN(2) == 0
	var links []netns.Link
	for _, l := range a.outward() {
		if inward {
			l.From, l.To = l.To, l.From
		}
		if byPort && l.From != storeAddr && l.To != storeAddr {
			links = append(links, netns.Link{From: l.From, To: l.To, Port: raftPort})
			l.Port = kafkaPort
		}
		links = append(links, l)
	}
	return a.cut(links)
}

// outward returns links from the targets to some of the rest. Mostly the clients still
// reach them, which is what tempts a deposed leader.
func (a *attempt) outward() (links []netns.Link) {
	var others []string
	for _, n := range a.nodes {
		if !slices.Contains(a.targets, n) {
			others = append(others, n.host.Addr)
		}
	}
	switch a.rng.IntN(6) {
	case 0:
		others = others[a.rng.IntN(len(others)):][:1]
	case 1: // they keep their sessions, if the store has a server
	case 2:
		others = append(others, storeAddr, clientsAddr)
	default:
		others = append(others, storeAddr)
	}
	for _, n := range a.targets {
		for _, other := range others {
			links = append(links, netns.Link{From: n.host.Addr, To: other})
		}
	}
	return links
}

func (a *attempt) cut(links []netns.Link) error {
	a.note("cutting %v", links)
	mend, err := a.network.Cut(links...)
	if err != nil {
		return err
	}
	sleep(a.ctx, a.lasts)
	return mend()
}

// loseStore kills the store's server or cuts it off. Raft's voters are cut from everyone.
func (a *attempt) loseStore() error {
	if a.voters == nil && a.rng.IntN(2) == 0 {
		a.server.Kill()
		sleep(a.ctx, a.lasts/2) // it takes about as long again to start
		return a.server.Restart()
	}
	var links []netns.Link
	for _, n := range a.nodes {
		if a.voters == nil {
			links = append(links, netns.Link{From: n.host.Addr, To: storeAddr}, netns.Link{From: storeAddr, To: n.host.Addr})
		}
		for _, voter := range a.nodes[:len(a.voters)] {
			links = append(links, netns.Link{From: n.host.Addr, To: voter.host.Addr, Port: raftPort})
		}
	}
	return a.cut(links)
}

// fillDisks keeps taking away the room that retention and compaction make.
func (a *attempt) fillDisks() (err error) {
	for end := time.Now().Add(sessionTimeout + a.lasts); time.Now().Before(end) && err == nil && sleep(a.ctx, 20*time.Millisecond); {
		for _, n := range a.targets {
			err = errors.Join(err, n.disk.Fill())
		}
	}
	for _, n := range a.targets {
		err = errors.Join(err, n.disk.MakeRoom())
	}
	return err
}

func (a *attempt) wipe() error {
	n := a.targets[0]
	n.kill()
	close(a.struck)
	if err := os.RemoveAll(n.dir()); err != nil {
		return err
	}
	sleep(a.ctx, a.lasts)
	return n.start()
}
