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
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Watches. A watch promises only to name keys that may have changed, or to say "resync", after
// which the watcher reads everything again. So no history is needed, and any doubt is settled by a
// resync.
//
// Each Watch call has three goroutines:
//   - The receiver opens a gRPC watch stream on the key and all below it, and puts the changed keys
//     in a changes.Queue. When the stream breaks or falls silent, it opens another.
//   - The prober asks for a progress notification at intervals, so that silence means a dead
//     stream.
//   - The caller's own goroutine drains the queue into the callback, which may therefore block.
//
// A resync is queued each time the server confirms a stream, and never before. So every change is
// either seen by the watcher's read or delivered by the stream.

const (
	// A stream that is cut off can hang without an error. So the server is asked for a progress
	// notification every watchProbeInterval, and the stream is given up after watchIdleTimeout with
	// no message.
	watchProbeInterval = 2 * time.Second
	watchIdleTimeout   = 3 * watchProbeInterval
	// watchRetryDelay is the pause before a broken watch is made again.
	watchRetryDelay = 100 * time.Millisecond
)

// Watch implements [controller.Store].
//
// A watch is never resumed from a revision: that revision may have been compacted, and some
// versions of etcd drop a delete when resuming. After any break it starts afresh with a resync. The
// etcd client's own Watcher resumes silently, so this uses the gRPC stream beneath it.
func (s *Store) Watch(ctx context.Context, key string, changed func(controller.WatchEvent)) error {
	if err := controller.CheckKey(key); err != nil {
		return fmt.Errorf("etcd: %w", err)
	}
	var receiver sync.WaitGroup
	defer receiver.Wait()
	streaming, stop := context.WithCancel(ctx)
	defer stop()

	queue := changes.NewQueue(key)
	queue.Take() // the first resync waits until the watch is in place
	receiver.Go(func() {
		for streaming.Err() == nil {
			s.receiveChanges(streaming, key, queue)
			syncx.Sleep(streaming, watchRetryDelay)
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

// receiveChanges feeds queue from one stream, until that breaks or falls silent.
func (s *Store) receiveChanges(ctx context.Context, key string, queue *changes.Queue) {
	var prober sync.WaitGroup
	defer prober.Wait()
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	idleTimer := time.AfterFunc(watchIdleTimeout, cancel)
	defer idleTimer.Stop()

	stream, err := pb.NewWatchClient(s.client.ActiveConnection()).
		Watch(ctx, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return
	}
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key:      []byte(s.root + key),
		RangeEnd: []byte(clientv3.GetPrefixRangeEnd(s.childPrefix(key))),
	}}}); err != nil {
		return
	}
	prober.Go(func() { requestProgress(ctx, stream) })
	for {
		resp, err := stream.Recv()
		if err != nil || resp.Canceled || resp.CompactRevision != 0 {
			return
		}
		idleTimer.Reset(watchIdleTimeout)
		if resp.Created {
			queue.Resync()
		}
		for _, event := range resp.Events {
			queue.Add(strings.TrimPrefix(string(event.Kv.Key), s.root))
		}
	}
}

// requestProgress asks for a progress notification at intervals, until ctx or the stream ends.
func requestProgress(ctx context.Context, stream pb.Watch_WatchClient) {
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}
	for syncx.Sleep(ctx, watchProbeInterval) {
		if stream.Send(request) != nil {
			return
		}
	}
}
