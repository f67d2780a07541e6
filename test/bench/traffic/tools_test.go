package traffic

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

const (
	producerTool = "org.apache.kafka.tools.ProducerPerformance"
	consumerTool = "org.apache.kafka.tools.ConsumerPerformance"

	producedRate = "records/s produced"
	consumedRate = "records/s consumed"
)

var producerSummary = regexp.MustCompile(`(\d+) records sent, ([\d.]+) records/sec .* 99th`)

// runTools has Kafka's own benchmarks, with their default settings, write records and read
// them back in a group.
func runTools(s side, count, size int) measure.Contender {
	return func(b *testing.B) measure.Sample {
		t := s.newTopic(b, layout{partitions: 4, replicas: 1})
		defer t.remove()
		common := []string{"--bootstrap-server", t.leaders[0], "--topic", t.name, "--num-records", strconv.Itoa(count)}
		cpu := t.cpu()

		out := kafka.Run(b, producerTool, append(common, "--record-size", strconv.Itoa(size), "--throughput", "-1")...)
		produced := producerSummary.FindStringSubmatch(out)
		require.NotNil(b, produced, out)
		require.Equal(b, strconv.Itoa(count), produced[1])

		consumed := lastRow(b, kafka.Run(b, consumerTool, append(common, "--group", t.name)...))
		require.Equal(b, strconv.Itoa(count), consumed["data.consumed.in.nMsg"])
		return measure.Sample{
			producedRate: parseFloat(b, produced[2]),
			consumedRate: parseFloat(b, consumed["fetch.nMsg.sec"]),
			cpuPerGB:     (t.cpu() - cpu).Seconds() / (float64(count*size) / 1e9),
		}
	}
}

// lastRow reads a heading and a row of values, with commas between them.
func lastRow(b *testing.B, out string) map[string]string {
	lines := strings.Split(strings.TrimSpace(out), "\n")
	names, values := strings.Split(lines[0], ", "), strings.Split(lines[len(lines)-1], ", ")
	require.Len(b, values, len(names), out)
	row := map[string]string{}
	for i, name := range names {
		row[name] = values[i]
	}
	return row
}

func parseFloat(b *testing.B, text string) float64 {
	v, err := strconv.ParseFloat(text, 64)
	require.NoError(b, err)
	return v
}

func (all *sides) tools(b *testing.B) {
	if all.kafka == nil {
		return // bare system calls cannot serve a real client
	}
	eachSize(b, "", func(b *testing.B, size int, label string) {
		count := 200_000_000 / (size + 100)
		if testing.Short() {
			count = 1000
		}
		contenders := measure.Contenders{measure.Ours: runTools(all.ours, count, size), kafkaName: runTools(all.kafka, count, size)}
		all.compare(b, "Kafka's own tools, unsynced, "+label, contenders,
			measure.Metric{Unit: producedRate},
			measure.Metric{Unit: consumedRate},
			measure.Metric{Unit: cpuPerGB, Cost: true})
	})
}
