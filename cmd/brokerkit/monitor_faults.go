//go:build faults

package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/internal/testing/tablecall"
)

// withFaultRoutes lets the fault runs call a table, as only the program that embeds a broker can. It
// checks no rights, so it is in no build without the tag.
func withFaultRoutes(b *broker.Broker, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != tablecall.Path {
			next.ServeHTTP(w, r)
			return
		}
		var call tablecall.Call
		if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(callTable(r.Context(), b, call)) // the client may have given up
	})
}

func callTable(ctx context.Context, b *broker.Broker, call tablecall.Call) tablecall.Result {
	ctx, cancel := context.WithTimeout(ctx, call.Timeout)
	defer cancel()
	// Table would create a topic that this broker has yet to hear of.
	if _, known := b.Controller().Metadata().Topic(call.Table); !known {
		return tablecall.Result{Outcome: tablecall.NoEffect}
	}
	table, err := b.Table(ctx, call.Table)
	if err != nil {
		return tablecall.Result{Outcome: tablecall.NoEffect, Error: err.Error()}
	}
	var rec broker.Record
	key, value := []byte(call.Key), []byte(call.Value)
	switch call.Op {
	case tablecall.Get:
		rec, err = table.Get(ctx, key)
	case tablecall.GetStale:
		rec, err = table.GetStale(ctx, key)
	case tablecall.List:
		rec, err = listOne(ctx, table, key)
	case tablecall.Put:
		rec.Offset, err = table.Put(ctx, key, value)
	case tablecall.PutIf:
		rec.Offset, err = table.PutIf(ctx, key, value, call.IfOffset)
	case tablecall.Delete:
		rec.Offset, err = table.Delete(ctx, key)
	case tablecall.DeleteIf:
		rec.Offset, err = table.DeleteIf(ctx, key, call.IfOffset)
	}

	conflict, conflicts := errors.AsType[*broker.ConflictError](err)
	switch {
	case err == nil, errors.Is(err, broker.ErrNotFound):
		return tablecall.Result{Outcome: tablecall.Done, Offset: rec.Offset, Value: string(rec.Value)}
	case conflicts:
		return tablecall.Result{Outcome: tablecall.Conflict, Offset: conflict.Actual}
	case errors.Is(err, broker.ErrOutcomeUnknown):
		return tablecall.Result{Outcome: tablecall.Unknown, Error: err.Error()}
	}
	return tablecall.Result{Outcome: tablecall.NoEffect, Error: err.Error()}
}

// listOne reads a key through List. No other key may begin with it.
func listOne(ctx context.Context, table *broker.Table, key []byte) (broker.Record, error) {
	records, err := table.List(ctx, key)
	if len(records) == 0 {
		return broker.Record{Offset: -1}, err
	}
	return records[0], nil
}
