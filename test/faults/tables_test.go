package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"github.com/brokerkit/brokerkit/internal/testing/tablecall"
	"github.com/brokerkit/brokerkit/test/internal/history"
)

var staleReads = flag.Bool("stale-reads", false, "read the table with GetStale, so that the check of linearizability must fail")

var table = topic{
	name: "table", partitions: 2,
	settings: map[string]string{"cleanup.policy": "compact", "table.enable": "true", "delete.retention.ms": "1000"},
	policy:   history.Policy{Internal: true, Compacted: true, Table: true},
}

const (
	// keyPeriod is how long all clients write one key. Porcupine's search grows exponentially with a key's
	// writes of unknown outcome, so a client that has had one writes that key no more.
	keyPeriod = 2 * time.Second
	// patientTimeout outlasts most failovers, so that a call's retries decide its outcome.
	patientTimeout = 4 * sessionTimeout
)

// A tableClient calls the table through one broker, even if that is cut off or deposed.
type tableClient struct {
	*load
	node    *node
	name    string
	timeout time.Duration
	http    http.Client
	rng     *rand.Rand

	// seen is the last offset that it has learnt of for seenKey.
	seenKey string
	seen    int64
	// doubted is the key of its last write of unknown outcome.
	doubted string
}

func (l *load) useTable(n *node, timeout time.Duration) {
	c := &tableClient{
		load: l, node: n, name: fmt.Sprintf("broker %d within %v", n.id, timeout), timeout: timeout,
		rng: rand.New(rand.NewPCG(*seed, uint64(n.id)+uint64(timeout))),
	}
	c.http.Transport = &http.Transport{DialContext: (&net.Dialer{Timeout: requestTimeout}).DialContext}
	defer c.http.CloseIdleConnections()
	for i := 0; sleep(l.writes, time.Duration(c.rng.IntN(200))*time.Millisecond); i++ {
		call := c.choose(i)
		began := l.history.Now()
		result := c.send(call)
		l.record(history.Event{Kind: history.Called, Client: c.name, Began: began, Call: call, Result: result})
		c.learn(call, result)
	}
}

// choose returns the client's ith call. A few read an earlier key, which compaction has been over.
func (c *tableClient) choose(i int) tablecall.Call {
	period := int(c.history.Now() / keyPeriod)
	call := tablecall.Call{Table: table.name, Op: tablecall.Get, Key: tableKey(period), Timeout: c.timeout}
	switch dice := c.rng.IntN(40); {
	case dice < 4:
		call.Key = tableKey(c.rng.IntN(period + 1))
	case dice < 5:
		call.Op = tablecall.List
	case dice < 18 || call.Key == c.doubted:
	case dice < 23:
		call.Op = tablecall.Put
	case dice < 35:
		call.Op = tablecall.PutIf
	case dice < 37:
		call.Op = tablecall.Delete
	default:
		call.Op = tablecall.DeleteIf
	}
	if call.Op == tablecall.Get && *staleReads {
		call.Op = tablecall.GetStale
	}
	if call.Op == tablecall.Put || call.Op == tablecall.PutIf {
		call.Value = fmt.Sprint(c.name, " #", i)
	}
	if call.Op.IsConditional() {
		call.IfOffset = -1
		if call.Key == c.seenKey {
			call.IfOffset = c.seen
		}
	}
	return call
}

func tableKey(period int) string { return fmt.Sprintf("k%d.", period) }

func (c *tableClient) learn(call tablecall.Call, result tablecall.Result) {
	switch result.Outcome {
	case tablecall.Unknown:
		c.doubted = call.Key
	case tablecall.Done, tablecall.Conflict:
		c.seenKey = call.Key
		c.seen = result.Offset
		if result.Outcome == tablecall.Done && (call.Op == tablecall.Delete || call.Op == tablecall.DeleteIf) {
			c.seen = -1
		}
	case tablecall.NoEffect:
	}
}

func (c *tableClient) send(call tablecall.Call) tablecall.Result {
	result, err := c.post(call)
	if err == nil {
		return result
	}
	if failed, ok := errors.AsType[*net.OpError](err); call.Op.IsRead() || ok && failed.Op == "dial" {
		return tablecall.Result{Outcome: tablecall.NoEffect, Error: err.Error()}
	}
	return tablecall.Result{Outcome: tablecall.Unknown, Error: err.Error()}
}

func (c *tableClient) post(call tablecall.Call) (result tablecall.Result, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, call.Timeout+requestTimeout)
	defer cancel()
	body, err := json.Marshal(call)
	if err != nil {
		return result, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.node.monitorAddr()+tablecall.Path, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return result, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(resp.Body).Decode(&result)
		return result, err
	case http.StatusServiceUnavailable: // the broker is starting
	default:
		c.fail(fmt.Errorf("broker %d answers a table's call with %s: was it built with -tags faults?", c.node.id, resp.Status))
	}
	return tablecall.Result{Outcome: tablecall.NoEffect, Error: resp.Status}, nil
}
