package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strconv"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/wiring"
)

type broker struct {
	*wiring.Parts
	id brokerkit.BrokerID
}

func (b broker) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("PUT /topics/{topic}", handler(b.createTopic))
	mux.Handle("POST /producers", handler(b.newProducer))
	mux.Handle("POST /topics/{topic}/{partition}", b.atLeader(publish))
	mux.Handle("GET /topics/{topic}/{partition}", b.atLeader(read))
	mux.Handle("POST /groups/{group}/join", b.atCoordinator(b.join))
	mux.Handle("POST /groups/{group}/heartbeat", b.atCoordinator(b.heartbeat))
	mux.Handle("POST /groups/{group}/offsets", b.atCoordinator(b.commit))
	mux.Handle("GET /groups/{group}/offsets", b.atCoordinator(b.offsets))
	return http.MaxBytesHandler(mux, 1<<20)
}

// errBadRequest is an error for which the advice is to give up.
var errBadRequest = fs.ErrInvalid

// statuses passes the advice about an error on to the client.
var statuses = map[wiring.Advice]int{
	wiring.Retry:           http.StatusServiceUnavailable,
	wiring.Reroute:         http.StatusServiceUnavailable, // any broker redirects the next try
	wiring.OutcomeUnknown:  http.StatusGatewayTimeout,
	wiring.Reread:          http.StatusRequestedRangeNotSatisfiable,
	wiring.Rejoin:          http.StatusConflict,
	wiring.RestartProducer: http.StatusPreconditionFailed,
}

type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); errors.Is(err, controller.ErrUnknownTopic) {
		http.Error(w, err.Error(), http.StatusNotFound)
	} else if err != nil {
		http.Error(w, err.Error(), cmp.Or(statuses[wiring.Advise(err)], http.StatusBadRequest))
	}
}

// redirected sends the client to another broker, unless that is this one.
func (b broker) redirected(w http.ResponseWriter, r *http.Request, to controller.Broker) bool {
	if to.ID != b.id {
		http.Redirect(w, r, "http://"+to.Listeners["http"]+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	}
	return to.ID != b.id
}

// number parses a count or an offset of so many bits. Nothing means zero.
func number(text string, bits int) (int64, error) {
	n, err := strconv.ParseUint("0"+text, 10, bits-1)
	if err != nil {
		return 0, fmt.Errorf("%w: %q is not a number, or is out of range", errBadRequest, text)
	}
	return int64(n), nil
}

func decode[T any](r *http.Request) (body T, err error) {
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return body, fmt.Errorf("%w: %w", errBadRequest, err)
	}
	return body, nil
}
