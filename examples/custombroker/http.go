package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

func (b *broker) routes() http.Handler {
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

var errBadRequest = errors.New("bad request")

// statuses lists the errors that trying again will not cure. Any other is a 503, which
// a client answers by asking any broker again.
var statuses = map[int][]error{
	http.StatusBadRequest: {
		errBadRequest, record.ErrInvalid, record.ErrTooLarge, log.ErrOutOfRange, log.ErrOutOfOrderSequence,
		controller.ErrInvalidTopic, controller.ErrInvalidPartitions, controller.ErrLimit,
		coordinator.ErrInvalidGroupID, coordinator.ErrInvalidRequest, coordinator.ErrGroupNotFound,
	},
	http.StatusNotFound: {controller.ErrUnknownTopic},
	// The member must join its group again.
	http.StatusConflict: {coordinator.ErrRebalancing, coordinator.ErrIllegalGeneration, coordinator.ErrUnknownMember},
}

type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	status := http.StatusServiceUnavailable
	for code, causes := range statuses {
		for _, cause := range causes {
			if errors.Is(err, cause) {
				status = code
			}
		}
	}
	http.Error(w, err.Error(), status)
}

// redirected sends the client to another broker, unless that is this one.
func (b *broker) redirected(w http.ResponseWriter, r *http.Request, to controller.Broker) bool {
	if to.Addr != b.addr {
		http.Redirect(w, r, "http://"+to.Addr+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	}
	return to.Addr != b.addr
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
