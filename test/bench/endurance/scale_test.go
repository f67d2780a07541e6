package endurance

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

// A population adds n of something to a broker, and puts each to work. They stay until
// the broker is closed.
type population func(b *testing.B, addr string, first, n int) []client

// connections each wait for a record of the same partition, which then comes, three times.
func connections(b *testing.B, addr string, _, n int) []client {
	clients, polls := make([]client, n), make([]poll, n)
	for i := range clients {
		clients[i] = dial(b, addr)
	}
	batch := batchOf(b, 1)
	last, err := clients[0].produce(batch)
	require.NoError(b, err)
	for range 3 {
		for i, c := range clients[1:] {
			polls[i], err = c.poll(last+1, 1<<20)
			require.NoError(b, err)
		}
		last, err = clients[0].produce(batch)
		require.NoError(b, err)
		for _, p := range polls[:n-1] {
			_, err := p.await()
			require.NoError(b, err)
		}
	}
	return clients
}

// groups each form, with one member, and commit an offset three times.
func groups(b *testing.B, addr string, first, n int) []client {
	clients, errs := make([]client, 10), make([]error, 10)
	var founding sync.WaitGroup
	for i := range clients {
		clients[i] = dial(b, addr)
		founding.Go(func() {
			for g := first + i; g < first+n && errs[i] == nil; g += len(clients) {
				m, err := clients[i].found(fmt.Sprint("group-", g))
				errs[i] = errors.Join(err, clients[i].commit(m, 1), clients[i].commit(m, 2), clients[i].commit(m, 3))
			}
		})
	}
	founding.Wait()
	require.NoError(b, errors.Join(errs...))
	listed, err := ask[*kmsg.ListGroupsResponse](clients[0], &kmsg.ListGroupsRequest{Version: 4, StatesFilter: []string{"Stable"}})
	require.NoError(b, err)
	require.Len(b, listed.Groups, first+n)
	return clients
}

// costOf measures a new broker. A few hundred come first, so that what it spends only once
// is not spread over the rest, which would flatter the larger number.
func costOf(add population, n int) measure.Contender {
	return func(b *testing.B) measure.Sample {
		c := rival.Brokerkit(b, rival.Config{})
		var clients []client
		defer func() {
			c.Close()
			for _, cl := range clients {
				_ = cl.Close()
			}
		}()
		c.CreateTopic(topic, 1, 1, nil)
		first := sized(500, 10)
		clients = add(b, c.Addrs()[0], 0, first)

		began, cpu, resident := time.Now(), c.CPU(), c.Resident()
		clients = append(clients, add(b, c.Addrs()[0], first, n)...)
		return measure.Sample{
			"µs each":           float64(time.Since(began).Microseconds()) / float64(n),
			"CPU µs each":       float64((c.CPU() - cpu).Microseconds()) / float64(n),
			"resident KiB each": float64(c.Resident()-resident) / 1024 / float64(n),
		}
	}
}

func BenchmarkScale(b *testing.B) {
	for _, c := range []struct {
		name string
		add  population
	}{{"connections", connections}, {"groups", groups}} {
		b.Run(c.name, func(b *testing.B) {
			measure.Compare(b, "10,000 "+c.name,
				measure.Contenders{measure.Ours: costOf(c.add, sized(10_000, 200)), "at 1,000": costOf(c.add, sized(1000, 20))},
				measure.Metric{Unit: "µs each", Cost: true, Target: within},
				measure.Metric{Unit: "CPU µs each", Cost: true, Target: within},
				measure.Metric{Unit: "resident KiB each", Cost: true, Target: within})
		})
	}
}
