//go:build linux

package overload

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

const (
	// many is just within request.max.elements.
	many = 190_000
	// wide is how many partitions the topic of that name has.
	wide = 16
)

// A scene is a broker that holds what a small request can ask for again and again.
type scene struct{ t *testing.T }

func newScene(t *testing.T, b *serve.Broker) scene {
	s := scene{t}
	c, err := wire.Dial(b.Addr)
	require.NoError(t, err)
	defer c.Close()
	do := func(req kmsg.Request) kmsg.Response {
		resp, err := c.Do(req)
		require.NoError(t, err)
		return resp
	}
	create := &kmsg.CreateTopicsRequest{Version: 4}
	for topic, partitions := range map[string]int32{"good": 1, "large": 1, "wide": wide, "bombed": 4} {
		create.Topics = append(create.Topics, kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: partitions, ReplicationFactor: 1})
	}
	do(create)
	for range 8 {
		require.NoError(t, eachResult(0)(do(produce("large", 1, s.batch(record.None, 1<<20-100)))))
	}
	require.NoError(t, eachResult(0)(do(produce("wide", wide, s.batch(record.None, 15_000)))))

	do(&kmsg.FindCoordinatorRequest{CoordinatorKey: "fat"})
	commit := &kmsg.OffsetCommitRequest{Version: 2, Group: "fat", Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "wide", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Metadata: new(strings.Repeat("m", 4096))}}},
	}}
	require.NoError(t, b.Process().Await(func() error {
		return kerr.ErrorForCode(do(commit).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode)
	}))
	joined := do(&kmsg.JoinGroupRequest{
		Group: "fat", SessionTimeoutMillis: 1_800_000, ProtocolType: "any",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "any", Metadata: make([]byte, 500_000)}},
	}).(*kmsg.JoinGroupResponse)
	require.Zero(t, do(&kmsg.SyncGroupRequest{Group: "fat", Generation: joined.Generation, MemberID: joined.MemberID}).(*kmsg.SyncGroupResponse).ErrorCode)
	return s
}

// batch returns one record of so many zeros.
func (s scene) batch(codec record.Codec, size int) []byte {
	batch, err := record.AppendBatch(nil, record.BatchOptions{Codec: codec, MaxDecompressedBytes: 1 << 30}, record.Record{Value: make([]byte, size)})
	require.NoError(s.t, err)
	return batch
}

func produce(topic string, partitions int32, batch []byte) *kmsg.ProduceRequest {
	t := kmsg.ProduceRequestTopic{Topic: topic}
	for p := range partitions {
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
	}
	return &kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{t}}
}

// eachResult checks that a Produce's first batch got the first code, and the others any of them.
func eachResult(codes ...int16) func(kmsg.Response) error {
	return func(resp kmsg.Response) error {
		for i, p := range resp.(*kmsg.ProduceResponse).Topics[0].Partitions {
			if !slices.Contains(codes, p.ErrorCode) || i == 0 && p.ErrorCode != codes[0] {
				return fmt.Errorf("partition %d got error code %d, not one of %v", p.Partition, p.ErrorCode, codes)
			}
		}
		return nil
	}
}

func fetch(topic string, partitions int32) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes, req.SessionEpoch, req.Topics = 11, 50<<20, 0, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.PartitionMaxBytes = i, 50<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

func describeConfigs(times int) *kmsg.DescribeConfigsRequest {
	resource := []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "wide"}}
	return &kmsg.DescribeConfigsRequest{Version: 3, IncludeSynonyms: true, IncludeDocumentation: true, Resources: slices.Repeat(resource, times)}
}

func (s scene) amplifiers() []crowd {
	// Two bytes for each topic, and 30 times that once decoded.
	const emptyNames = 10_000_000
	empty := append(kbin.AppendInt32(wire.Frame(&kmsg.MetadataRequest{Version: 1}, 1)[4:18], emptyNames), make([]byte, 2*emptyNames)...)

	missing, tagged := &kmsg.MetadataRequest{Version: 4}, &kmsg.MetadataRequest{Version: 9}
	for i := range many {
		missing.Topics = append(missing.Topics, kmsg.MetadataRequestTopic{Topic: new(strconv.Itoa(i))})
		tagged.UnknownTags.Set(uint32(i), nil)
	}
	offsets := &kmsg.OffsetFetchRequest{Version: 5, Group: "fat", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "wide", Partitions: make([]int32, many)}}}
	groups := &kmsg.OffsetFetchRequest{Version: 8, Groups: slices.Repeat([]kmsg.OffsetFetchRequestGroup{{Group: "fat"}}, 100_000)}
	return []crowd{
		refused("a frame of 2 GiB", []byte{0x7f, 0xff, 0xff, 0xff, 0, 3}),
		refused("ten million topics", kbin.AppendBytes(nil, empty)),
		refused("one topic's settings again and again", wire.Frame(describeConfigs(100_000), 1)),
		refused("one offset again and again", wire.Frame(offsets, 1)),
		refused("one group's offsets again and again", wire.Frame(groups, 1)),
		refused("one group again and again", wire.Frame(&kmsg.DescribeGroupsRequest{Groups: slices.Repeat([]string{"fat"}, 100_000)}, 1)),
		refused("a long name for each error to quote", wire.Frame(produce(strings.Repeat("n", 32_000), many, nil), 1)),
		answered("missing topics", 1, missing, nil),
		answered("unknown tags", 1, tagged, nil),
		answered("a fetch of missing partitions", 1, fetch("wide", many), nil),
		answered("a produce to missing partitions", 1, produce("missing", many, nil), eachResult(kerr.UnknownTopicOrPartition.Code)),
		answered("a frame of 99 MiB", 2, produce("bombed", 1, s.batch(record.None, 99<<20)), eachResult(kerr.MessageTooLarge.Code)),
	}
}

func (scene) partitionHogs() []crowd {
	const twoBillion = 2_000_000_000
	violates := func(code int16) error {
		if code != kerr.PolicyViolation.Code {
			return fmt.Errorf("got error code %d", code)
		}
		return nil
	}
	create := &kmsg.CreateTopicsRequest{Version: 4, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "huge", NumPartitions: twoBillion, ReplicationFactor: 1}}}
	grow := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "wide", Count: twoBillion}}}
	return []crowd{
		answered("creating", 20, create, func(r kmsg.Response) error { return violates(r.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode) }),
		answered("growing", 20, grow, func(r kmsg.Response) error { return violates(r.(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode) }),
	}
}

func (s scene) bombers() (crowds []crowd) {
	tooLarge := eachResult(kerr.MessageTooLarge.Code, kerr.RequestTimedOut.Code)
	for _, codec := range []record.Codec{record.Gzip, record.LZ4, record.Zstd} {
		crowds = append(crowds, answered(codec.String(), 1, produce("bombed", 4, s.batch(codec, 160<<20)), tooLarge))
	}
	// Snappy cannot expand a batch past the limit, so this one is stored.
	return append(crowds, answered("snappy", 1, produce("bombed", 1, s.batch(record.Snappy, 19<<20)), eachResult(0)))
}

func (scene) idlers() []crowd {
	// A trickler claims a size, sends the start of it, and then a byte a second.
	trickler := func(size int, claimed int32, start int) crowd {
		frame := append(kbin.AppendInt32(nil, claimed), make([]byte, start)...)
		return crowd{name: fmt.Sprint("trickling ", claimed), size: size, needed: 1, narrow: true, act: func(c net.Conn, effect func()) error {
			for _, err := c.Write(frame); err == nil; _, err = c.Write([]byte{0}) {
				_ = c.SetReadDeadline(time.Now().Add(time.Second))
				if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
					break
				}
			}
			effect() // it has been evicted
			return nil
		}}
	}
	lingering := func(name string, size int, sent []byte) crowd {
		return crowd{name: name, size: size, needed: int64(size), act: func(c net.Conn, effect func()) error {
			_, _ = c.Write(sent)
			effect()
			awaitClose(c)
			return nil
		}}
	}
	return []crowd{
		lingering("idle", 2000, nil),
		lingering("only a size", 1000, []byte{0, 0x20, 0, 0, 0, 0}),
		trickler(1000, 1<<20, 8<<10),
		trickler(100, 1<<20, 1<<20-1000),
		trickler(100, 100<<20, 8<<10),
	}
}

func (scene) deafReaders() []crowd {
	deaf := func(name string, size int, req kmsg.Request) crowd {
		frames := bytes.Repeat(wire.Frame(req, 1), 20)
		return crowd{name: name, size: size, needed: 50, narrow: true, act: func(c net.Conn, effect func()) error {
			_, err := c.Write(frames)
			if _, unanswered := c.Read(make([]byte, 1)); unanswered == nil {
				effect()
			}
			for ; err == nil; _, err = c.Write(nil) { // which fails once the connection is reset
				time.Sleep(pause)
			}
			return nil
		}}
	}
	return []crowd{
		deaf("sendfile", 1000, fetch("large", 1)),
		deaf("copied records", 500, fetch("wide", wide)),
		deaf("a large group", 500, &kmsg.DescribeGroupsRequest{Groups: []string{"fat"}}),
	}
}
