package etcd

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/changes"
)

const (
	// A watch that is cut off can hang without an error, so the server is asked for
	// a sign of life every watchProbe, and given up after watchSilence without one.
	watchProbe   = 2 * time.Second
	watchSilence = 3 * watchProbe
	// watchRetry is the pause before a broken watch is made again.
	watchRetry = 100 * time.Millisecond
)

// Watch implements [controller.Store].
//
// A watch is never resumed from a revision, which may have been compacted and
// from which some versions of etcd drop a delete. After any break it starts
// afresh with a resync. The client's own Watcher resumes silently, so this uses
// the stream beneath it.
func (s *Store) Watch(ctx context.Context, key string, changed func(controller.WatchEvent)) error {
	if err := controller.CheckKey(key); err != nil {
		return fmt.Errorf("etcd: %w", err)
	}
	var following sync.WaitGroup
	defer following.Wait()
	streaming, stop := context.WithCancel(ctx)
	defer stop()

	queue := changes.NewQueue(key)
	queue.Take() // the first resync waits until the watch is in place
	following.Go(func() {
		for streaming.Err() == nil {
			s.follow(streaming, key, queue)
			select {
			case <-time.After(watchRetry):
			case <-streaming.Done():
			}
		}
	})
	for {
		select {
		case <-queue.Ready():
			changed(queue.Take())
		case <-ctx.Done():
			return ctx.Err()
		case <-s.alive.Done():
			return controller.ErrStoreClosed
		}
	}
}

// follow feeds queue from one stream, until that breaks or falls silent.
func (s *Store) follow(ctx context.Context, key string, queue *changes.Queue) {
	var probing sync.WaitGroup
	defer probing.Wait()
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	silence := time.AfterFunc(watchSilence, cancel)
	defer silence.Stop()

	stream, err := pb.NewWatchClient(s.client.ActiveConnection()).
		Watch(ctx, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return
	}
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key:      []byte(s.root + key),
		RangeEnd: []byte(clientv3.GetPrefixRangeEnd(s.below(key))),
	}}}); err != nil {
		return
	}
	probing.Go(func() { probe(ctx, stream) })
	for {
		resp, err := stream.Recv()
		if err != nil || resp.Canceled || resp.CompactRevision != 0 {
			return
		}
		silence.Reset(watchSilence)
		if resp.Created {
			queue.Resync()
		}
		for _, event := range resp.Events {
			queue.Add(strings.TrimPrefix(string(event.Kv.Key), s.root))
		}
	}
}

func probe(ctx context.Context, stream pb.Watch_WatchClient) {
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(watchProbe):
		}
		if stream.Send(request) != nil {
			return
		}
	}
}
