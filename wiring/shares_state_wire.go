package wiring

import (
	"context"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit/coordinator/share"
)

// The calls on share state, and their results.
//
//	initialize   key | state epoch i32 | start offset i64
//	read         key | leader epoch i32
//	  result     state epoch i32 | leader epoch i32 | written epoch i32 | start offset i64 | ranges
//	write        key | state epoch i32 | leader epoch i32 | start offset i64 | replace i8 | ranges
//	summarize    key
//	  result     state epoch i32 | leader epoch i32 | start offset i64 | completed i64
//	delete       key | state epoch i32
//	key          group | topic id | partition i32
//	ranges       [first i64 | last i64 | state i8 | deliveries i16 | refunds i16 | retry time i64]

var initializeCall = stateCall[share.InitializeRequest, struct{}]{
	key: func(req share.InitializeRequest) share.Key { return req.Key },
	shareCall: shareCall[share.InitializeRequest, struct{}]{
		kind: initializeKind,
		serve: func(ctx context.Context, s *Shares, req share.InitializeRequest) (struct{}, error) {
			return struct{}{}, s.coordinator.Initialize(ctx, req)
		},
		request: codec[share.InitializeRequest]{appendInitialize, readInitialize},
		result:  noResult,
	},
}

func appendInitialize(dst []byte, req share.InitializeRequest) []byte {
	dst = appendShareKey(dst, req.Key)
	dst = kbin.AppendInt32(dst, req.StateEpoch)
	return kbin.AppendInt64(dst, req.StartOffset)
}

func readInitialize(r *kbin.Reader) share.InitializeRequest {
	return share.InitializeRequest{Key: readShareKey(r), StateEpoch: r.Int32(), StartOffset: r.Int64()}
}

var readCall = stateCall[share.ReadRequest, share.State]{
	key: func(req share.ReadRequest) share.Key { return req.Key },
	shareCall: shareCall[share.ReadRequest, share.State]{
		kind: readKind,
		serve: func(ctx context.Context, s *Shares, req share.ReadRequest) (share.State, error) {
			return s.coordinator.Read(ctx, req)
		},
		request: codec[share.ReadRequest]{appendStateRead, readStateRead},
		result:  codec[share.State]{appendShareState, readShareState},
	},
}

func appendStateRead(dst []byte, req share.ReadRequest) []byte {
	return kbin.AppendInt32(appendShareKey(dst, req.Key), req.LeaderEpoch)
}

func readStateRead(r *kbin.Reader) share.ReadRequest {
	return share.ReadRequest{Key: readShareKey(r), LeaderEpoch: r.Int32()}
}

func appendShareState(dst []byte, state share.State) []byte {
	dst = kbin.AppendInt32(dst, state.StateEpoch)
	dst = kbin.AppendInt32(dst, state.LeaderEpoch)
	dst = kbin.AppendInt32(dst, state.WrittenEpoch)
	dst = kbin.AppendInt64(dst, state.StartOffset)
	return appendShareRanges(dst, state.Ranges)
}

func readShareState(r *kbin.Reader) share.State {
	return share.State{StateEpoch: r.Int32(), LeaderEpoch: r.Int32(), WrittenEpoch: r.Int32(), StartOffset: r.Int64(), Ranges: readShareRanges(r)}
}

var writeCall = stateCall[share.WriteRequest, struct{}]{
	key: func(req share.WriteRequest) share.Key { return req.Key },
	shareCall: shareCall[share.WriteRequest, struct{}]{
		kind: writeKind,
		serve: func(ctx context.Context, s *Shares, req share.WriteRequest) (struct{}, error) {
			return struct{}{}, s.coordinator.Write(ctx, req)
		},
		request: codec[share.WriteRequest]{appendStateWrite, readStateWrite},
		result:  noResult,
	},
}

func appendStateWrite(dst []byte, req share.WriteRequest) []byte {
	dst = appendShareKey(dst, req.Key)
	dst = kbin.AppendInt32(dst, req.StateEpoch)
	dst = kbin.AppendInt32(dst, req.LeaderEpoch)
	dst = kbin.AppendInt64(dst, req.StartOffset)
	dst = kbin.AppendBool(dst, req.Replace)
	return appendShareRanges(dst, req.Ranges)
}

func readStateWrite(r *kbin.Reader) share.WriteRequest {
	return share.WriteRequest{
		Key: readShareKey(r), StateEpoch: r.Int32(), LeaderEpoch: r.Int32(),
		StartOffset: r.Int64(), Replace: r.Bool(), Ranges: readShareRanges(r),
	}
}

var summarizeCall = stateCall[share.Key, share.Summary]{
	key: func(key share.Key) share.Key { return key },
	shareCall: shareCall[share.Key, share.Summary]{
		kind: summarizeKind,
		serve: func(ctx context.Context, s *Shares, key share.Key) (share.Summary, error) {
			return s.coordinator.Summarize(ctx, key)
		},
		request: codec[share.Key]{appendShareKey, readShareKey},
		result:  codec[share.Summary]{appendShareSummary, readShareSummary},
	},
}

func appendShareSummary(dst []byte, summary share.Summary) []byte {
	dst = kbin.AppendInt32(dst, summary.StateEpoch)
	dst = kbin.AppendInt32(dst, summary.LeaderEpoch)
	dst = kbin.AppendInt64(dst, summary.StartOffset)
	return kbin.AppendInt64(dst, summary.Completed)
}

func readShareSummary(r *kbin.Reader) share.Summary {
	return share.Summary{StateEpoch: r.Int32(), LeaderEpoch: r.Int32(), StartOffset: r.Int64(), Completed: r.Int64()}
}

var deleteCall = stateCall[share.DeleteRequest, struct{}]{
	key: func(req share.DeleteRequest) share.Key { return req.Key },
	shareCall: shareCall[share.DeleteRequest, struct{}]{
		kind: deleteKind,
		serve: func(ctx context.Context, s *Shares, req share.DeleteRequest) (struct{}, error) {
			return struct{}{}, s.coordinator.Delete(ctx, req)
		},
		request: codec[share.DeleteRequest]{appendStateDelete, readStateDelete},
		result:  noResult,
	},
}

func appendStateDelete(dst []byte, req share.DeleteRequest) []byte {
	return kbin.AppendInt32(appendShareKey(dst, req.Key), req.StateEpoch)
}

func readStateDelete(r *kbin.Reader) share.DeleteRequest {
	return share.DeleteRequest{Key: readShareKey(r), StateEpoch: r.Int32()}
}

func appendShareKey(dst []byte, key share.Key) []byte {
	dst = kbin.AppendString(dst, key.Group)
	dst = kbin.AppendUuid(dst, key.TopicID)
	return kbin.AppendInt32(dst, key.Partition)
}

func readShareKey(r *kbin.Reader) share.Key {
	return share.Key{Group: r.String(), TopicID: r.Uuid(), Partition: r.Int32()}
}

func appendShareRanges(dst []byte, ranges []share.Range) []byte {
	dst = kbin.AppendArrayLen(dst, len(ranges))
	for _, r := range ranges {
		dst = kbin.AppendInt64(dst, r.First)
		dst = kbin.AppendInt64(dst, r.Last)
		dst = kbin.AppendInt8(dst, int8(r.State))
		dst = kbin.AppendInt16(dst, r.Deliveries)
		dst = kbin.AppendInt16(dst, r.Refunds)
		dst = kbin.AppendInt64(dst, r.RetryAtMs)
	}
	return dst
}

func readShareRanges(r *kbin.Reader) (ranges []share.Range) {
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		ranges = append(ranges, share.Range{
			First: r.Int64(), Last: r.Int64(), State: share.RecordState(r.Int8()), Deliveries: r.Int16(), Refunds: r.Int16(), RetryAtMs: r.Int64(),
		})
	}
	return ranges
}
