package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

var (
	errNoController = errors.New("no controller is known")
	errRerouted     = errors.New("the controller has changed")
)

// routes says where a node sends its calls: to its own term while it has one,
// and otherwise to the broker that last held /controller.
type routes struct {
	mu     sync.Mutex
	local  *term
	remote *controllercore.Registration
	// valid ends when the route changes, which interrupts calls that are waiting on a dead broker.
	valid      context.Context
	invalidate context.CancelCauseFunc
	// lastFailure is the latest reason why this node could not register, lead or reach the
	// controller.
	lastFailure error
}

func (r *routes) current() (*term, *controllercore.Registration, context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.valid == nil {
		r.valid, r.invalidate = context.WithCancelCause(context.Background())
	}
	return r.local, r.remote, r.valid
}

func (r *routes) setLocal(t *term) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.local = t
	r.invalidateLocked()
}

func (r *routes) setRemote(to controllercore.Registration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.remote != nil && r.remote.ID == to.ID && r.remote.Epoch == to.Epoch && r.remote.Addr == to.Addr {
		return
	}
	r.remote = &to
	if r.local == nil {
		r.invalidateLocked()
	}
}

func (r *routes) invalidateLocked() {
	if r.valid != nil {
		r.invalidate(errRerouted)
		r.valid = nil
	}
}

func (r *routes) recordFailure(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastFailure = err
}

// withLastFailure adds the latest failure to the error that ended a wait.
func (r *routes) withLastFailure(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil || r.lastFailure == nil {
		return err
	}
	return fmt.Errorf("%w (latest failure: %s)", err, r.lastFailure.Error())
}

// callController sends req to the controller, and retries through failovers until one answers, ctx
// ends or the node stops. The request may therefore be carried out more than once; reply.retried
// says whether that can have happened.
func (n *Node) callController(ctx context.Context, req request) (reply, error) {
	ctx, cancel := syncx.JoinContext(ctx, n.ctx)
	defer cancel()
	req.Version = messageVersion
	message, err := json.Marshal(req)
	if err != nil {
		return reply{}, fmt.Errorf("controller: %w", err)
	}
	if err := checkCost(message); err != nil {
		return reply{}, err
	}
	backoff := newBackoff()
	began := time.Now()
	warnAfter := firstWarningDelay
	retried := false
	tryTimeout := pollWait + n.sessionTimeout
	for ctx.Err() == nil {
		local, remote, valid := n.routes.current()
		try, stop := syncx.JoinContext(ctx, valid)
		var r reply
		if local != nil {
			r, err = local.handleOwn(try, message)
		} else {
			r, err = n.send(try, remote, req, message, tryTimeout)
		}
		stop()
		if err == nil {
			err = r.Refusal.Err()
			if !errors.Is(err, controllercore.ErrNotController) {
				r.retried = retried
				return r, err
			}
		} else if !errors.Is(err, errNoController) {
			retried = true
		}
		if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
			tryTimeout = min(2*tryTimeout, storeTimeout+n.sessionTimeout) // the reply may just be large
		}
		if ctx.Err() == nil && valid.Err() == nil && !errors.Is(err, errNoController) {
			n.routes.recordFailure(err)
		}
		if req.Op == opPoll && ctx.Err() == nil && valid.Err() == nil && time.Since(began) >= warnAfter {
			n.warnUnreachable(remote, err)
			warnAfter = time.Since(began) + min(3*time.Since(began), maxWarningInterval)
		}
		backoff.Wait(ctx, valid.Done())
	}
	if err == nil || errors.Is(err, context.Cause(ctx)) {
		return reply{}, context.Cause(ctx)
	}
	return reply{}, fmt.Errorf("%w (waiting for the controller: %s)", context.Cause(ctx), err.Error())
}

// A broker that gets no metadata logs a warning after firstWarningDelay, and then at growing
// intervals of at most maxWarningInterval.
const (
	firstWarningDelay  = 2 * time.Second
	maxWarningInterval = time.Hour
)

func (n *Node) warnUnreachable(controller *controllercore.Registration, err error) {
	const message = "cannot reach the controller"
	if errors.Is(err, errNoController) || controller == nil {
		n.log.Warn(message, "error", n.routes.withLastFailure(err))
		return
	}
	n.log.Warn(message, "controller", controller.ID, "addr", controller.Addr, "error", err)
}

// send makes one try of a request to a remote controller.
func (n *Node) send(ctx context.Context, to *controllercore.Registration, req request, message []byte, tryTimeout time.Duration) (reply, error) {
	switch {
	case to == nil || to.ID == n.cfg.ID:
		return reply{}, errNoController
	case n.cfg.Transport == nil:
		return reply{}, fmt.Errorf("broker %d is the controller, and no transport is configured", to.ID)
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	var answer []byte
	err := guard.Call("Transport.RoundTrip", func() (err error) {
		answer, err = n.cfg.Transport.RoundTrip(ctx, to.Addr, message)
		return err
	})
	if err != nil {
		logPanic(n.log, err)
		return reply{}, err
	}
	return decodeReply(answer, req)
}

// Handle answers a request that another node gave its [Transport]. It may wait for
// seconds, so serve each request on its own goroutine. It keeps none of req.
func (n *Node) Handle(ctx context.Context, req []byte) ([]byte, error) {
	decoded, err := decodeRequest(req)
	if err != nil {
		return nil, err
	}
	var r reply
	switch t, _, _ := n.routes.current(); {
	case decoded.Op == opLogSizes:
		r.Sizes, err = n.ownLogSizes(decoded.SizesOf)
	case t != nil:
		r, err = t.handle(ctx, decoded)
	default:
		r.Refusal = controllercore.Refuse(fmt.Errorf("broker %d is %w", n.cfg.ID, controllercore.ErrNotController))
	}
	if err != nil {
		return nil, err
	}
	r.Version = messageVersion
	return json.Marshal(r)
}
