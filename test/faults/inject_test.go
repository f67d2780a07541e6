package faults

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/test/internal/netns"
)

func (a *attempt) kill() error {
	err := endAll(a.targets, false)
	for _, n := range a.targets {
		sleep(a.ctx, a.lasts/time.Duration(len(a.targets)))
		err = errors.Join(err, n.start())
	}
	return err
}

func (a *attempt) pause() error {
	err := each(a.targets, (*node).freeze)
	sleep(a.ctx, a.lasts)
	for _, n := range a.targets {
		n.thaw()
	}
	return err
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
	ctx, cancel := context.WithTimeout(a.ctx, a.lasts)
	defer cancel()
	err = a.network.CheckCut(links[a.rng.IntN(len(links))])
	<-ctx.Done()
	return errors.Join(err, mend())
}

// loseStore kills the store's server or cuts it off. Raft's voters are cut from everyone.
func (a *attempt) loseStore() error {
	if a.voters == nil && a.rng.IntN(2) == 0 {
		a.server.Kill()
		sleep(a.ctx, a.lasts/2) // it takes about as long again to start
		return a.server.Restart()
	}
	return a.cut(a.linksToStore(a.nodes))
}

func (a *attempt) wipe() error {
	n := a.targets[0]
	if err := errors.Join(n.kill(), removeExisting(n.dir())); err != nil {
		return err
	}
	a.struck()
	sleep(a.ctx, a.lasts)
	return n.start()
}
