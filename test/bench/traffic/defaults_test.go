package traffic

import (
	"bufio"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const (
	timePerRecord = "µs/record"
	cpuPerRecord  = "CPU µs/record"
	// clientCPU is the load generator's, which shares the machine with the brokers.
	clientCPU = "client CPU µs/record"
)

func sampleTime() time.Duration { return sized(*length, 10*time.Millisecond) }

// startDefaults starts a cluster of each product with its own default flush policy, and with
// listeners for TLS.
func startDefaults(b *testing.B, size int) *sides {
	authority := testcert.New(b)
	start := func(product rival.Product, syncs bool) *brokers {
		cfg := rival.Config{
			Brokers: size, Synced: syncs, Identity: authority.Issue("broker").File,
			Settings: map[string]string{"log.segment.delete.delay.ms": "50"},
		}
		return &brokers{Cluster: product(b, cfg), syncs: syncs, trust: authority.Config("")}
	}
	all := &sides{size: size, ours: start(rival.Brokerkit, true)}
	// A short run leaves out three more JVMs, which take long to start and would run no other code of ours.
	if !*alone && (size == 1 || !testing.Short()) {
		all.kafka = start(rival.Kafka, false)
	}
	return all
}

// compareDefaults gives the same work to both products. bare may be nil. Without Kafka, it only
// prints all that brokerkit's runs have measured.
func (all *sides) compareDefaults(b *testing.B, work string, on func(*brokers) measure.Contender, bare measure.Contender, metrics ...measure.Metric) {
	if all.kafka == nil {
		measure.Alone(b, on(all.ours))
		return
	}
	contenders := measure.Contenders{measure.Ours: on(all.ours), kafkaName: on(all.kafka)}
	if bare != nil {
		contenders[measure.Bare] = bare
	}
	all.compare(b, work, contenders, metrics...)
}

// measured runs work, which returns how many records it has moved. The brokers' CPU time includes
// what they go on to do in the background, and nothing is left for the disk in the next contender's turn.
func (c *brokers) measured(b *testing.B, work func() (count int64)) measure.Sample {
	if c.warming {
		work()
		return measure.Sample{}
	}
	endProfile := c.Profile()
	cpu, ownCPU, began := c.CPU(), processCPU(b), time.Now()
	count := float64(work())
	elapsed := time.Since(began)
	ownCPU = processCPU(b) - ownCPU
	endProfile()
	c.awaitIdle()
	cpu = c.CPU() - cpu
	flushDisk()

	each := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) / count }
	return measure.Sample{records: count / elapsed.Seconds(), timePerRecord: each(elapsed), cpuPerRecord: each(cpu), clientCPU: each(ownCPU)}
}

// awaitIdle waits until the brokers use under a fifth of a core, or for a second.
func (c *brokers) awaitIdle() {
	const window = 50 * time.Millisecond
	for range sized(time.Second/window, 0) {
		before := c.CPU()
		time.Sleep(window)
		if c.CPU()-before < window/5 {
			return
		}
	}
}

func flushDisk() {
	if !testing.Short() {
		syscall.Sync()
	}
}

func processCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// dial connects to the broker that has an address, at its TLS listener if secure.
func (c *brokers) dial(b *testing.B, addr string, secure bool) *client {
	var conn net.Conn
	var err error
	if secure {
		conn, err = tls.Dial("tcp", c.SecureAddr(addr), c.trust)
	} else {
		conn, err = net.Dial("tcp", addr)
	}
	require.NoError(b, err)
	require.NoError(b, conn.SetDeadline(time.Now().Add(proc.Patience)))
	return &client{Conn: conn, in: bufio.NewReaderSize(conn, 16<<10)}
}

// sumOf runs n workers at once, and adds up what they return.
func sumOf(b *testing.B, n int, worker func(i int) (int64, error)) (sum int64) {
	var running sync.WaitGroup
	counts, errs := make([]int64, n), make([]error, n)
	for i := range n {
		running.Go(func() { counts[i], errs[i] = worker(i) })
	}
	running.Wait()
	require.NoError(b, errors.Join(errs...))
	for _, count := range counts {
		sum += count
	}
	return sum
}
