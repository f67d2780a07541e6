package groups

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each client has a group of its own, named after it.
func TestEachClientResumesWhereItCommittedAfterACrash(t *testing.T) {
	s := newScene(t, nil)
	s.createTopic("orders", 3)
	consumeOnly := func(values []string) {
		var running []consumer
		for _, c := range clients {
			running = append(running, c.start(t, subscription{addr: s.Addr, group: c.name, topic: "orders"}))
		}
		for i, c := range clients {
			s.awaitConsumed(values, running[i].consumed)
			s.awaitCommitted(c.name)
			running[i].stop()
		}
		for i, c := range clients {
			s.awaitMembers(c.name, 0)
			assert.ElementsMatch(t, values, running[i].consumed(), c.name)
		}
	}
	consumeOnly(s.produce("orders", 20))
	more := s.produce("orders", 10)
	s.crash()
	consumeOnly(more)
}

func TestAllTheClientsShareAGroupAndOutliveACrash(t *testing.T) {
	s := newScene(t, nil)
	s.createTopic("orders", int32(len(clients)))
	var lists []func() []string
	for i, c := range clients {
		running := c.start(t, subscription{addr: s.Addr, group: "mixed", topic: "orders", roundRobin: true})
		lists = append(lists, running.consumed)
		if i == 0 {
			s.awaitMembers("mixed", 1) // so that it leads
		}
	}
	require.Equal(t, "roundrobin", s.awaitMembers("mixed", len(clients)).Protocol)

	const each = 10
	s.awaitConsumed(s.produce("orders", each), lists...)
	for i, c := range clients {
		assert.Len(t, lists[i](), each, "%s has one partition", c.name)
	}
	s.awaitCommitted("mixed")

	s.crash()
	s.awaitConsumed(s.produce("orders", each), lists...)
	s.awaitCommitted("mixed")
	seen := map[string]int{}
	for _, list := range lists {
		for _, v := range list() {
			seen[v]++
		}
	}
	for p := range int32(len(clients)) {
		assert.Equal(t, 1, seen[value("orders", p, each-1)], "what was committed is not read again")
	}
}
