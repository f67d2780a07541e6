package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// A refusedError is a broker's answer about one topic, group or partition.
type refusedError struct {
	subject, message string
	err              error
}

// refusal wraps a broker's error with what it is about, and returns nil if err is nil. The broker's own
// message, if there is one, replaces the description of the error code.
func refusal(subject string, err error, message string) error {
	if err == nil {
		return nil
	}
	return &refusedError{subject, message, err}
}

func (e *refusedError) Unwrap() error { return e.err }

func (e *refusedError) Error() string {
	code, ok := errors.AsType[*kerr.Error](e.err)
	if !ok {
		return fmt.Sprintf("%s: %v", e.subject, e.err)
	}
	message := cmp.Or(e.message, plainMessages[code], code.Description)
	return fmt.Sprintf("%s: %s (%s)", e.subject, strings.TrimSuffix(message, "."), code.Message)
}

var plainMessages = map[*kerr.Error]string{
	kerr.UnknownTopicOrPartition: "it does not exist",
	kerr.GroupIDNotFound:         "it does not exist",
	kerr.TransactionalIDNotFound: "it does not exist",
	kerr.NonEmptyGroup:           "it has members; stop them first",
}

func isDenial(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" { // a TLS alert
		return true
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return true
	}
	return errors.Is(err, errTokenRefused) || slices.ContainsFunc([]error{
		kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
	}, func(denial error) bool { return errors.Is(err, denial) })
}

func isHangUp(err error) bool {
	_, atOnce := errors.AsType[*kgo.ErrFirstReadEOF](err)
	op, _ := errors.AsType[*net.OpError](err)
	return atOnce || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || op != nil && op.Op == "read" && !op.Timeout()
}

// errStalled is for a command that runs long, and has got no further for --timeout.
var errStalled = errors.New("nothing happened within --timeout")

// A dialTracker remembers a broker that cannot be reached, since a request that runs out of
// time does not say why.
type dialTracker struct{ failed atomic.Pointer[failedDial] }

type failedDial struct {
	addr string
	err  error
}

func (w *dialTracker) OnBrokerConnect(b kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	addr := net.JoinHostPort(b.Host, fmt.Sprint(b.Port))
	if last := w.failed.Load(); err == nil && last != nil && last.addr == addr {
		w.failed.Store(nil)
	} else if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" && b.NodeID >= 0 { // seeds have negative ids
		w.failed.Store(&failedDial{addr, err})
	}
}

// classify gives the error of a command its exit code.
func (c *connection) classify(ctx context.Context, err error) error {
	if shards, ok := err.(*kadm.ShardErrors); ok && len(shards.Errs) > 0 { //nolint:errorlint // a wrapper's words must stay
		err = shards.Errs[0].Err
	}
	op, onNetwork := errors.AsType[*net.OpError](err)
	dial := c.dials.failed.Load()
	timedOut := errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errStalled)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && err.Error() == ctx.Err().Error():
		return cli.WithCode(cli.Interrupted, errors.New("interrupted"))
	case ctx.Err() != nil:
		return cli.WithCode(cli.Interrupted, err)
	case isDenial(err):
		return cli.WithCode(cli.Denied, err)
	case dial != nil && (onNetwork && op.Op == "dial" || timedOut):
		err = fmt.Errorf("cannot reach %s, which the cluster gives as a broker's address: %s", dial.addr, c.reason(dial.err))
	case dial != nil && errors.Is(err, errStalled):
		err = fmt.Errorf("%w; cannot reach %s: %s", err, dial.addr, c.reason(dial.err))
	case timedOut:
		err = fmt.Errorf("the cluster did not answer within %v", c.timeout)
	case !onNetwork && !isHangUp(err) && !errors.Is(err, errStalled) && !errors.Is(err, kerr.RequestTimedOut):
		return err
	}
	return cli.WithCode(cli.Unreachable, err)
}

// unreachable says why each seed failed.
func (c *connection) unreachable(seeds []string, failures map[string]error) error {
	var reasons []string
	for _, seed := range seeds {
		if errors.Is(failures[seed], kerr.UnsupportedSaslMechanism) {
			return cli.WithCode(cli.Denied, fmt.Errorf("cannot log in to %s: it does not offer that SASL mechanism; choose another with --sasl", seed))
		}
		if isDenial(failures[seed]) {
			return cli.WithCode(cli.Denied, fmt.Errorf("cannot log in to %s: %w", seed, failures[seed]))
		}
		reasons = append(reasons, seed+": "+c.reason(failures[seed]))
	}
	return cli.WithCode(cli.Unreachable, fmt.Errorf("cannot reach a broker at %s", strings.Join(reasons, "; ")))
}

// reason puts a failure to connect in plain words.
func (c *connection) reason(err error) string {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	call, failedCall := errors.AsType[*os.SyscallError](err)
	lookUp, failedLookUp := errors.AsType[*net.DNSError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Sprintf("no answer within %v", min(c.timeout, connectTimeout))
	case notTLS:
		return "it does not speak TLS"
	case isHangUp(err) && c.usesTLS():
		return "it hung up; does it speak TLS, and does it need --tls-cert or --user?"
	case isHangUp(err):
		return "it hung up; does it need --tls or --user?"
	case failedCall:
		return call.Err.Error()
	case failedLookUp:
		return lookUp.Err
	}
	return err.Error()
}
