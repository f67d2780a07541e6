package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// hungUp is the answer recorded when a broker closes the connection.
const hungUp = "connection closed"

// A session is one connection of one play of a script. It belongs to the test's
// goroutine.
type session struct {
	*play
	// broker is the index in addrs of the one that it talks to.
	broker int
	conn   *wire.Conn // nil until used, and after the broker closes it
}

// A play is what the sessions of one script, version and broker share.
type play struct {
	t       *testing.T
	target  *target
	addrs   []string // of its brokers, in order of id
	version int16    // of the API under comparison

	pinned    map[kmsg.Key]int16
	scene     string // begins each label
	steps     []step
	backstage *session
	renderer
}

func newSession(t *testing.T, to *target, api kmsg.Key, version int16, prefix string) *session {
	return newClusterSession(t, to, []string{to.addr}, api, version, prefix)
}

// newClusterSession is newSession for other brokers of the target's product. It talks to the first.
func newClusterSession(t *testing.T, to *target, addrs []string, api kmsg.Key, version int16, prefix string) *session {
	return &session{play: &play{
		t: t, target: to, addrs: addrs, version: version,
		pinned:   map[kmsg.Key]int16{api: version},
		renderer: newRenderer(prefix, addrs),
	}}
}

// fork returns a session that records in the same play over another connection.
func (s *session) fork() *session { return &session{play: s.play, broker: s.broker} }

// name returns a topic or group name that no other play uses. It is the same for
// both brokers.
func (s *session) name(short string) string { return s.prefix + short }

// pin sends later requests of api at version. Unpinned APIs use their highest.
func (s *session) pin(api kmsg.Key, version int16) { s.pinned[api] = version }

// versionOf returns the version at which requests of api are sent.
func (s *session) versionOf(api kmsg.Key) int16 {
	if version, ok := s.pinned[api]; ok {
		return version
	}
	return advertised[api].max
}

// A request is a kmsg request whose response is an R.
type request[R kmsg.Response] interface {
	kmsg.Request
	RequestWith(context.Context, kmsg.Requestor) (R, error)
}

// ask sends req and records its answer.
func ask[R kmsg.Response](s *session, label string, req request[R]) R {
	s.t.Helper()
	return send(s, req).answer(label)
}

// call sends req and records nothing. It is for setting a scene, for polling, and
// for an answer that the script trims before it calls [session.record].
func call[R kmsg.Response](s *session, req request[R]) R {
	s.t.Helper()
	resp, ok := send(s, req).receive()
	require.True(s.t, ok, "%s closed the connection on %s", s.target.name, kmsg.NameForKey(req.Key()))
	return resp
}

// pending is a request whose response has not been read. A session's responses
// must be read in the order of its requests.
type pending[R kmsg.Response] struct {
	s    *session
	id   int32
	resp R
}

// send writes req without waiting, for a request that blocks or is pipelined.
func send[R kmsg.Response](s *session, req request[R]) pending[R] {
	s.t.Helper()
	req.SetVersion(s.versionOf(kmsg.Key(req.Key())))
	id, err := s.connection().Send(req)
	if !isHangUp(err) {
		require.NoError(s.t, err, s.target.name)
	}
	return pending[R]{s, id, req.ResponseKind().(R)}
}

// answer waits for the response and records it. If the broker closes the
// connection instead, it records that and returns an empty response.
func (p pending[R]) answer(label string) R {
	p.s.t.Helper()
	resp, ok := p.receive()
	if ok {
		p.s.record(label, resp)
	} else {
		p.s.add(resp, step{label: label, answer: hungUp})
	}
	return resp
}

// receive waits for the response, and reports false if the broker closed the
// connection instead.
func (p pending[R]) receive() (R, bool) {
	s := p.s
	s.t.Helper()
	if s.conn == nil {
		return p.resp, false
	}
	body, err := s.conn.Receive(p.id, p.resp)
	if isHangUp(err) {
		s.conn = nil
		return p.resp, false
	}
	what := fmt.Sprintf("%s's %s v%d", s.target.name, kmsg.NameForKey(p.resp.Key()), p.resp.GetVersion())
	require.NoError(s.t, err, what)
	// Decoding forgives trailing bytes, and null where the schema allows none.
	require.Equal(s.t, p.resp.AppendTo(nil), body, "%s is not encoded as its schema says", what)
	return p.resp, true
}

func (s *session) connection() *wire.Conn {
	s.t.Helper()
	if s.conn == nil {
		conn, err := wire.Dial(s.addrs[s.broker])
		require.NoError(s.t, err, s.target.name)
		s.t.Cleanup(func() { conn.Close() })
		s.conn = conn
	}
	return s.conn
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// record adds a response to what is compared.
func (s *session) record(label string, resp kmsg.Response) {
	answer, messages := s.render(resp)
	s.add(resp, step{label, answer, messages})
}

func (s *session) add(resp kmsg.Response, st step) {
	st.label = s.scene + st.label
	s.steps = append(s.steps, st)
	if s.target == subject && !s.isStage() {
		compared.add(kmsg.Key(resp.Key()), resp.GetVersion())
	}
}

// note adds an observation, or a part of a response, to what is compared.
func (s *session) note(label string, value any) {
	answer, messages := s.render(value)
	s.steps = append(s.steps, step{s.scene + label, answer, messages})
}

// differs asserts a deliberate difference: got must equal kafka or ours, as the
// broker is. row is the first cell of its row in docs/compatibility.md.
func (s *session) differs(row string, got, kafka, ours any) {
	s.t.Helper()
	if s.target == reference {
		assert.EqualValues(s.t, kafka, got, "Kafka: %s", row)
		return
	}
	assert.EqualValues(s.t, ours, got, "brokerkit: %s", row)
	assert.True(s.t, strings.Contains(compatibilityPage(s.t), "\n| "+row+" |"), "docs/compatibility.md has no row %q", row)
}

// codesDiffer is differs for two error codes. Nil stands for success.
func (s *session) codesDiffer(row string, got int16, kafka, ours *kerr.Error) {
	s.t.Helper()
	name := func(err *kerr.Error) string {
		if err == nil {
			return errorName(0)
		}
		return err.Message
	}
	s.differs(row, errorName(got), name(kafka), name(ours))
}

// kafkaFails is the row for the mistakes that Kafka has no answer to.
const kafkaFails = "Requests that Kafka fails on"

func compatibilityPage(t *testing.T) string {
	page, err := os.ReadFile("../../docs/compatibility.md")
	require.NoError(t, err)
	return string(page)
}

// await polls until done reports true.
func (s *session) await(what string, done func() bool) {
	s.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for pause := 2 * time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "%s: gave up waiting until %s", s.target.name, what)
		time.Sleep(pause)
	}
}
