package server

import (
	"sync/atomic"

	"github.com/brokerkit/brokerkit"
)

type counters struct {
	sendfileBytes, copiedBytes     atomic.Int64
	producedBytes, producedRecords atomic.Int64
	fetchedBytes, fetchedRecords   atomic.Int64
	failedLogins, denials          atomic.Int64
	refusedConnections             atomic.Int64
	throttles                      map[brokerkit.QuotaKind]*throttleCounter
}

// Traffic is what a server has done so far. Package broker documents it.
type Traffic struct {
	Connections                    int
	ProducedBytes, ProducedRecords int64
	FetchedBytes, FetchedRecords   int64
	SendfileBytes, CopiedBytes     int64
	FailedLogins, Denials          int64
	Requests                       map[string]brokerkit.Latencies
	RefusedConnections             int64
	Throttles                      map[string]brokerkit.Latencies
}

// Traffic returns the counts so far.
func (s *Server) Traffic() Traffic {
	c := &s.counters
	t := Traffic{
		ProducedBytes: c.producedBytes.Load(), ProducedRecords: c.producedRecords.Load(),
		FetchedBytes: c.fetchedBytes.Load(), FetchedRecords: c.fetchedRecords.Load(),
		SendfileBytes: c.sendfileBytes.Load(), CopiedBytes: c.copiedBytes.Load(),
		FailedLogins: c.failedLogins.Load(), Denials: c.denials.Load(),
		Requests:           map[string]brokerkit.Latencies{},
		RefusedConnections: c.refusedConnections.Load(), Throttles: map[string]brokerkit.Latencies{},
	}
	for kind, counter := range c.throttles {
		t.Throttles[string(kind)] = counter.delays.Snapshot()
	}
	for _, a := range s.apis {
		if took := a.latency.Snapshot(); took.Count > 0 {
			t.Requests[a.name()] = took
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.Connections = len(s.conns)
	return t
}
