package endurance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

// A backlog is the old records at the start of the segment that the writer appends to.
type backlog struct {
	*rival.Cluster
	segment    *os.File
	bytes, end int64
}

func newBacklog(b *testing.B, synced bool) backlog {
	l := backlog{Cluster: rival.Brokerkit(b, rival.Config{Synced: synced})}
	l.CreateTopic(topic, 1, 1, nil)
	c, batch := dial(b, l.Addrs()[0]), batchOf(b, 256)
	defer c.Close()
	for range sized(512, 128) {
		first, err := c.produce(batch)
		require.NoError(b, err)
		l.bytes, l.end = l.bytes+int64(len(batch)), first+256
	}
	dirs, err := ask[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{Version: 1})
	require.NoError(b, err)
	l.segment, err = os.Open(filepath.Join(dirs.Dirs[0].Dir, topic+"-0", "00000000000000000000.log"))
	require.NoError(b, err)
	b.Cleanup(func() { _ = l.segment.Close() })
	return l
}

// A reader troubles the broker until ctx ends. It calls begun once it does.
type reader func(ctx context.Context, l backlog, c client, begun func()) error

// sip asks for more than the sockets can hold, and takes 16 KiB at a time after each pause.
func sip(pause time.Duration) reader {
	return func(ctx context.Context, _ backlog, c client, begun func()) error {
		if _, err := c.poll(0, 50<<20); err != nil {
			return err
		}
		for buf := make([]byte, 16<<10); ; {
			if _, err := c.Read(buf); err != nil {
				return err
			}
			begun()
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return nil
			}
		}
	}
}

// readCold reads the backlog over and over, from the disk each time, at up to 100 MB/s.
// Any faster, it would measure how it and the writer share two cores.
func readCold(ctx context.Context, l backlog, c client, begun func()) error {
	pace := time.NewTicker(10 * time.Millisecond)
	defer pace.Stop()
	before, err := l.diskReads()
	fetched := int64(0)
	for next := l.end; err == nil && ctx.Err() == nil; <-pace.C {
		if next >= l.end {
			if next, err = 0, unix.Fadvise(int(l.segment.Fd()), 0, l.bytes, unix.FADV_DONTNEED); err != nil {
				return err
			}
		}
		from := next
		next, err = c.fetch(from, 1<<20)
		fetched += (next - from) << 10
		begun()
	}
	after, readErr := l.diskReads()
	if err = errors.Join(err, readErr); err == nil && after-before < fetched/2 {
		return fmt.Errorf("of %d bytes fetched, only %d came from the disk; is TMPDIR in memory?", fetched, after-before)
	}
	return err
}

// diskReads returns how many bytes the broker has had read from the disk.
func (l backlog) diskReads() (bytes int64, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", l.Process(1).PID()))
	if err == nil {
		_, rest, _ := strings.Cut(string(text), "read_bytes:")
		_, err = fmt.Sscan(rest, &bytes)
	}
	return bytes, err
}

// write produces one record at a time for a while, beside so many copies of a reader.
func (l backlog) write(read reader, copies int) measure.Contender {
	return func(b *testing.B) measure.Sample {
		require.NoError(b, l.segment.Sync()) // only clean pages can be dropped
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		ended := make(chan error, copies)
		for range copies {
			c, begun := dial(b, l.Addrs()[0]), make(chan struct{})
			defer c.Close()
			go func() { ended <- read(ctx, l, c, sync.OnceFunc(func() { close(begun) })) }()
			select {
			case <-begun:
			case err := <-ended:
				b.Fatal(err)
			}
		}
		sample := l.timeWrites(b)
		cancel()
		for range copies {
			require.NoError(b, <-ended)
		}
		return sample
	}
}

func (l backlog) timeWrites(b *testing.B) measure.Sample {
	c, batch := dial(b, l.Addrs()[0]), batchOf(b, 1)
	defer c.Close()
	first, err := c.produce(batch)
	require.NoError(b, err)
	var took []time.Duration
	began := time.Now()
	for time.Since(began) < sized(500*time.Millisecond, 20*time.Millisecond) {
		sent := time.Now()
		_, err := c.produce(batch)
		took = append(took, time.Since(sent))
		require.NoError(b, err)
	}
	rate := float64(len(took)) / time.Since(began).Seconds()
	for next := first; next <= first+int64(len(took)); {
		next, err = c.fetch(next, 1<<20)
		require.NoError(b, err)
	}
	slices.Sort(took)
	return measure.Sample{"records/s": rate, "p99 µs": 1e6 * took[len(took)*99/100].Seconds()}
}

func BenchmarkReaders(b *testing.B) {
	for _, durability := range []string{"unsynced", "synced"} {
		for _, c := range []struct {
			name, work string
			read       reader
			copies     int
		}{
			{"slow", "8 slow readers", sip(20 * time.Millisecond), 8},
			{"stuck", "8 readers that have stopped", sip(time.Hour), 8},
			{"cold", "a cold reader", readCold, 1},
		} {
			b.Run(durability+"/"+c.name, func(b *testing.B) {
				l := newBacklog(b, durability == "synced")
				measure.Compare(b, fmt.Sprintf("One writer, %s, beside %s", durability, c.work),
					measure.Contenders{measure.Ours: l.write(c.read, c.copies), "alone": l.write(nil, 0)},
					measure.Metric{Unit: "records/s", Target: within},
					measure.Metric{Unit: "p99 µs", Cost: true})
			})
		}
	}
}
