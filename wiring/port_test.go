package wiring

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brokerkit/brokerkit/internal/peerlimit"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// sendfileWatcher is a file that counts the reads that copy from it.
type sendfileWatcher struct {
	*os.File
	copies atomic.Int32
}

var _ syscall.Conn = (*sendfileWatcher)(nil)

func (f *sendfileWatcher) Acquire() (io.ReaderAt, func(), error) { return f, func() {}, nil }

func (f *sendfileWatcher) ReadAt(p []byte, off int64) (int, error) {
	f.copies.Add(1)
	return f.File.ReadAt(p, off)
}

func TestRegionsCrossRealSocketsAndUseSendfileInClearText(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	content := bytes.Repeat([]byte("a bicycle "), 300_000)
	path := filepath.Join(t.TempDir(), "segment")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()

	for _, cfg := range []ListenConfig{{}, {TLS: secretTLS(t, "a")}} {
		source, closed := &sendfileWatcher{File: file}, make(chan struct{})
		from, to := listenAndEcho(t, cfg), listenAndEcho(t, cfg)
		to.serve(replicasPart, true, func(_ context.Context, req []byte, reply *zerocopy.Message) error {
			reply.AddBytes(req)
			reply.AddRegion(zerocopy.NewRegion(source, 0, int64(len(content)), func() { close(closed) }))
			return nil
		})
		reply, err := from.ReplicaTransport().RoundTrip(t.Context(), to.Addr(), []byte("head"))
		require.NoError(t, err)
		require.True(t, bytes.Equal(append([]byte("head"), content...), reply))
		<-closed
		require.Equal(t, cfg.TLS == nil && runtime.GOOS == "linux", source.copies.Load() == 0)
		require.NoError(t, errors.Join(from.Close(), to.Close()))
	}
}

// A pair is two secured links in a bubble. The second holds each request to its replicas until that ends.
type pair struct {
	network  memoryNetwork
	from, to *Link
	waiting  atomic.Int32
}

func inPair(t *testing.T, cfg ListenConfig, test func(*testing.T, *pair)) {
	synctest.Test(t, func(t *testing.T) {
		cfg.TLS = secretTLS(t, "a")
		p := &pair{network: memoryNetwork{}}
		p.from, p.to = listenAndEcho(t, p.network.config("a:1", cfg)), listenAndEcho(t, p.network.config("b:1", cfg))
		p.to.serve(replicasPart, true, func(ctx context.Context, _ []byte, _ *zerocopy.Message) error {
			p.waiting.Add(1)
			defer p.waiting.Add(-1)
			<-ctx.Done()
			return ctx.Err()
		})
		test(t, p)
	})
}

// poll returns once a long poll is waiting, or has failed.
func (p *pair) poll(ctx context.Context, req []byte) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := p.from.ReplicaTransport().RoundTrip(ctx, p.to.Addr(), req)
		result <- err
	}()
	synctest.Wait()
	return result
}

// connect returns a connection that has logged in.
func (p *pair) connect(t *testing.T) net.Conn {
	conn, err := p.from.carrier.(*port).connect(t.Context(), "tcp", p.to.Addr())
	require.NoError(t, err)
	return conn
}

func requestHeader(size int) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(size+10)), 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff)
}

// timeUntilClosed reads until the other end hangs up, by the bubble's clock.
func timeUntilClosed(conn net.Conn) time.Duration {
	began := time.Now()
	_, _ = io.Copy(io.Discard, conn)
	return time.Since(began)
}

func TestALongPollDelaysNothingAndEndsWhenEitherEndGoes(t *testing.T) {
	for name, want := range map[string]error{"context": context.Canceled, "caller": ErrUnreachable, "receiver": ErrUnreachable} {
		inPair(t, ListenConfig{}, func(t *testing.T, p *pair) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			require.NoError(t, echo(t, p.from, p.to))
			first, second := p.poll(ctx, nil), p.poll(ctx, nil)
			time.Sleep(10 * idleTimeout)
			require.EqualValues(t, 2, p.waiting.Load())
			require.NoError(t, echo(t, p.from, p.to))

			switch name {
			case "context":
				cancel()
			case "caller":
				require.NoError(t, p.from.Close())
			case "receiver":
				require.NoError(t, p.to.Close())
			}
			require.ErrorIs(t, <-first, want, name)
			require.ErrorIs(t, <-second, want, name)
			synctest.Wait()
			require.Zero(t, p.waiting.Load(), name)
		})
	}
}

func TestAFailedRequestSaysWhyAndHarmsNoOther(t *testing.T) {
	inPair(t, ListenConfig{}, func(t *testing.T, p *pair) {
		call := func(req []byte) error {
			_, err := p.from.TransactionsTransport().RoundTrip(t.Context(), p.to.Addr(), req)
			require.NoError(t, echo(t, p.from, p.to))
			return err
		}
		require.ErrorContains(t, call(nil), "does not serve part 2")
		p.to.serve(transactionsPart, true, func(_ context.Context, req []byte, reply *zerocopy.Message) error {
			reply.AddBytes([]byte("half a reply"))
			if len(req) > 0 {
				panic("a fault in the handler")
			}
			return errors.New("a refusal")
		})
		require.ErrorContains(t, call(nil), "b:1: a refusal")
		require.ErrorContains(t, call([]byte{1}), "a fault in the handler")
		require.ErrorContains(t, call(make([]byte, maxRequestBytes+1)), "the limit between brokers is 64 MiB")
		require.ErrorContains(t, call(make([]byte, 3<<20)), peerlimit.ErrTooLarge.Error())
	})
}

func TestSilentAndMistakenCallersAreCutOff(t *testing.T) {
	inPair(t, ListenConfig{}, func(t *testing.T, p *pair) {
		silent, err := p.network.dial(t.Context(), "tcp", p.to.Addr())
		require.NoError(t, err)
		require.Equal(t, handshakeTimeout, timeUntilClosed(silent))
		for sent, want := range map[string]time.Duration{
			"":                       idleTimeout,
			string(requestHeader(0)): idleTimeout,
			"\x00":                   30 * time.Second,
			string(requestHeader(5)): 30 * time.Second,
			string(requestHeader(maxRequestBytes + 1)): 0,
			"GET / HTTP/1.1\r\n\r\n":                   0,
		} {
			conn := p.connect(t)
			_, err := io.WriteString(conn, sent)
			require.NoError(t, err)
			require.Equal(t, want, timeUntilClosed(conn), "%q", sent)
		}
	})
}

func TestACallToASilentOrDeadBrokerFails(t *testing.T) {
	inPair(t, ListenConfig{}, func(t *testing.T, p *pair) {
		silent := p.network.config("silent:1", ListenConfig{}).Listener
		go func() { _, _ = silent.Accept() }()
		_, err := p.from.ControllerTransport().RoundTrip(t.Context(), "silent:1", nil)
		require.ErrorIs(t, err, ErrUnreachable)
		require.ErrorContains(t, err, "handshake")

		require.NoError(t, echo(t, p.from, p.to))
		require.NoError(t, p.to.Close())
		require.ErrorIs(t, echo(t, p.from, p.to), ErrUnreachable)
		restarted := listenAndEcho(t, p.network.config("b:1", ListenConfig{TLS: secretTLS(t, "a")}))
		require.NoError(t, echo(t, p.from, restarted))
	})
}

func TestConnectionsAreBoundedAndSilentOnesKeepNoBrokerOut(t *testing.T) {
	inPair(t, ListenConfig{MaxConnections: 2}, func(t *testing.T, p *pair) {
		var silent []net.Conn
		for range maxHandshakes + 1 {
			conn, err := p.network.dial(t.Context(), "tcp", p.to.Addr())
			require.NoError(t, err)
			silent = append(silent, conn)
		}
		require.Zero(t, timeUntilClosed(silent[0]))

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		p.poll(ctx, nil)
		p.poll(ctx, nil)
		require.EqualValues(t, 2, p.waiting.Load())
		require.ErrorIs(t, echo(t, p.from, p.to), ErrUnreachable)
		cancel()
		synctest.Wait()
		require.NoError(t, echo(t, p.from, p.to))
	})
}

func TestLargeRequestsShareABudgetThatSmallOnesDoNotNeed(t *testing.T) {
	inPair(t, ListenConfig{}, func(t *testing.T, p *pair) {
		large, memory := make([]byte, 2*smallRequestBytes), p.to.carrier.(*port).server.memory
		const taken = maxRequestMemory - 10*smallRequestBytes // leaves room for one, as bytes and decoded
		require.True(t, memory.TryAcquire(taken))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		p.poll(ctx, large)
		require.EqualValues(t, 1, p.waiting.Load())
		require.ErrorIs(t, <-p.poll(ctx, large), ErrUnreachable)
		require.NoError(t, echo(t, p.from, p.to))

		cancel()
		synctest.Wait()
		require.True(t, memory.TryAcquire(maxRequestMemory-taken), "all is given back")
	})
}

func TestCloseDoesNotWaitForACallerThatHasStoppedReading(t *testing.T) {
	inPair(t, ListenConfig{}, func(t *testing.T, p *pair) {
		const size = 4 << 20
		_, err := p.connect(t).Write(append(requestHeader(size), make([]byte, size)...))
		require.NoError(t, err)
		synctest.Wait()
		began := time.Now()
		require.NoError(t, p.to.Close())
		require.Zero(t, time.Since(began))
	})
}
