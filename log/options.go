package log

import (
	"cmp"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"time"

	"github.com/brokerkit/brokerkit/internal/fdlimit"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/guard/guardfs"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// SyncNever is the [Options.SyncRecords] that syncs only when a segment is full, on
// [Log.Sync] and on Close.
const SyncNever = math.MaxInt64

// Options configures a log. The zero value syncs every append and deletes nothing.
type Options struct {
	// SegmentBytes is the size at which a new segment begins. Zero selects 1 GiB,
	// and it must be under 2 GiB. A larger batch gets a segment to itself.
	SegmentBytes int64
	// SegmentAge begins a new segment when a record's time is this far past that of
	// the segment's first. Zero selects RetentionAge, and no limit if that is zero.
	SegmentAge time.Duration
	// IndexIntervalBytes is the distance between index entries. Zero selects 4 KiB.
	IndexIntervalBytes int

	// SyncRecords makes an append wait for a sync once this many records have been
	// appended since the last. Zero selects 1, or [SyncNever] if SyncInterval is set.
	// Above 1, a power failure can lose appends that have returned.
	SyncRecords int64
	// SyncInterval, unless zero, is the longest that a record stays unsynced.
	SyncInterval time.Duration

	// RetentionBytes, unless zero, deletes the oldest segment whenever this many
	// bytes would remain without it.
	RetentionBytes int64
	// RetentionAge, unless zero, deletes segments whose latest record is older.
	RetentionAge time.Duration

	// MaxBytes, unless zero, caps [Log.Size]. To stay under it an append deletes the
	// oldest segments, but only those that every holding [Bookmark] has passed, and
	// none if there is no such bookmark. Failing that it gives a [FullError]. Segments
	// are kept to an eighth of it. [Log.AppendAsFollower] ignores it.
	MaxBytes int64

	// Compact removes records that a later one with the same key has replaced.
	// Records with a nil key stay.
	Compact bool
	// TombstoneRetention is how long a record with a nil value outlives its first
	// compaction, so that readers can learn of the deletion. Zero selects a day.
	TombstoneRetention time.Duration
	// MinDirtyRatio is the share of the sealed bytes that must be uncompacted for
	// compaction to start by itself. The active segment is sealed early once it is
	// that share of the log. Zero selects 0.5.
	MinDirtyRatio float64
	// MinCompactionLag keeps younger records from being compacted. MaxCompactionLag,
	// unless zero, compacts older ones whatever the ratio.
	MinCompactionLag, MaxCompactionLag time.Duration
	// HoldCleanup keeps retention and compaction below [Log.SetCleanupLimit].
	HoldCleanup bool

	// IndexKeys keeps an index of the records' keys, which [Log.Last], [Log.ByKey] and [LastIs]
	// need. It takes about 30 bytes of disk for each record that has a key.
	IndexKeys bool

	// Codec compresses the batches that [Log.Append] writes.
	Codec record.Codec
	// MaxDecompressedBytes limits the records of one compressed batch. Zero selects
	// [record.DefaultMaxDecompressedBytes].
	MaxDecompressedBytes int
	// ProducerExpiry is how long an idle idempotent producer is remembered. Zero
	// selects a day. Near [PoolOptions.MaxProducers] it is at most ten minutes.
	ProducerExpiry time.Duration

	// OnSync, unless nil, is called after each sync and when the log fails. It must
	// not wait, and may call only those methods of the log that do no I/O. A panic
	// in it is logged.
	OnSync func()
	// OnDamage, unless nil, is called as OnSync is, when the log meets damage: see
	// [Log.Damage]. It is for a caller that can repair that, so it also lets [Open]
	// succeed in spite of damaged batches, if the log's end and leader epochs are certain.
	OnDamage func()

	// ReadOnly opens an existing log without locking or changing it, even while
	// another process writes to it. It sees the records that the writer has
	// acknowledged, and each call looks at the directory again. It can keep a [Bookmark].
	ReadOnly bool
	// FS is the disk; nil selects the real one. A log in a pool uses the pool's.
	FS vfs.FS
	// Logger hears of recoveries, deletions and errors in the background; nil discards.
	// A log in a pool uses the pool's.
	Logger *slog.Logger
}

// resolve checks the options, and returns a copy with the defaults filled in.
func (o Options) resolve() (*Options, error) {
	err := cmp.Or(
		notNegative("SegmentBytes", o.SegmentBytes), notNegative("SegmentAge", o.SegmentAge),
		notNegative("IndexIntervalBytes", o.IndexIntervalBytes),
		notNegative("SyncRecords", o.SyncRecords), notNegative("SyncInterval", o.SyncInterval),
		notNegative("RetentionBytes", o.RetentionBytes), notNegative("RetentionAge", o.RetentionAge),
		notNegative("MaxBytes", o.MaxBytes), notNegative("TombstoneRetention", o.TombstoneRetention),
		notNegative("MinCompactionLag", o.MinCompactionLag), notNegative("MaxCompactionLag", o.MaxCompactionLag),
		notNegative("MaxDecompressedBytes", o.MaxDecompressedBytes), notNegative("ProducerExpiry", o.ProducerExpiry),
	)
	switch {
	case err != nil:
		return nil, err
	case o.SegmentBytes > math.MaxInt32:
		return nil, fmt.Errorf("option SegmentBytes is %d, and an index reaches only to %d: %w", o.SegmentBytes, math.MaxInt32, fs.ErrInvalid)
	case !(o.MinDirtyRatio >= 0 && o.MinDirtyRatio <= 1):
		return nil, fmt.Errorf("option MinDirtyRatio is %v, and must be from 0 to 1: %w", o.MinDirtyRatio, fs.ErrInvalid)
	}
	if _, err := record.ParseCodec(o.Codec.String()); err != nil {
		return nil, fmt.Errorf("option Codec: %w", err)
	}
	if o.SyncRecords == 0 && o.SyncInterval > 0 {
		o.SyncRecords = SyncNever
	}
	o.SyncRecords = cmp.Or(o.SyncRecords, 1)
	o.SegmentBytes = cmp.Or(o.SegmentBytes, 1<<30)
	if o.MaxBytes > 0 {
		o.SegmentBytes = min(o.SegmentBytes, max(o.MaxBytes/segmentsPerCap, 1))
	}
	o.SegmentAge = cmp.Or(o.SegmentAge, o.RetentionAge)
	o.IndexIntervalBytes = cmp.Or(o.IndexIntervalBytes, 4<<10)
	o.TombstoneRetention = cmp.Or(o.TombstoneRetention, 24*time.Hour)
	o.MinDirtyRatio = cmp.Or(o.MinDirtyRatio, 0.5)
	o.ProducerExpiry = cmp.Or(o.ProducerExpiry, 24*time.Hour)
	return &o, nil
}

// PoolOptions configures a [Pool]. The zero value is ready to use.
type PoolOptions struct {
	// FS is the disk. Nil selects the real one.
	FS vfs.FS
	// Logger hears of recoveries, deletions and errors in the background. Nil discards.
	Logger *slog.Logger
	// MaxOpenFiles is how many segment files stay open, besides those being read at
	// the moment. As many indexes stay mapped, up to 4,096. Zero selects a quarter of
	// the process's limit on file descriptors, from 512 to 16,384.
	MaxOpenFiles int
	// RetentionInterval is how often retention is applied, besides whenever a
	// segment fills. Zero selects a minute.
	RetentionInterval time.Duration
	// CompactionInterval is how often logs are considered for compaction. Zero
	// selects 15 seconds.
	CompactionInterval time.Duration
	// CompactionBufferBytes bounds compaction's table of keys, which needs about 32
	// bytes for each. A smaller table takes more passes. Zero selects 32 MiB.
	CompactionBufferBytes int64
	// MaxProducers is how many idempotent producers the logs may remember together, each
	// counted once for each log. Past it a leader's append gives [ErrTooManyProducers] for
	// a new one. Zero selects 2,000,000.
	MaxProducers int
	// MaxWALBytes bounds the write-ahead log, and so the time to replay it after a crash.
	// Zero selects 1 GiB, and it must be at least 32 KiB. The write-ahead log also takes
	// no more than an eighth of the disk's free space.
	MaxWALBytes int64
	// DisableWAL has each log sync its own segments, until [Pool.EnableWAL]. That is slower
	// for many logs, but each log's directory is then complete by itself after a crash.
	DisableWAL bool
	// ObserveSync, unless nil, is told of each sync of records, of one log's or of the
	// write-ahead log. It is called concurrently, and must not wait. A panic in it is logged.
	ObserveSync func(SyncStats)
}

// SyncStats describes one sync of records.
type SyncStats struct {
	Duration time.Duration
}

func (o PoolOptions) resolve() (PoolOptions, error) {
	err := cmp.Or(
		notNegative("MaxOpenFiles", o.MaxOpenFiles), notNegative("RetentionInterval", o.RetentionInterval),
		notNegative("CompactionInterval", o.CompactionInterval), notNegative("CompactionBufferBytes", o.CompactionBufferBytes),
		notNegative("MaxProducers", o.MaxProducers),
	)
	o.MaxWALBytes = cmp.Or(o.MaxWALBytes, defaultMaxWALBytes)
	if err == nil && o.MaxWALBytes < minWALBytes {
		err = fmt.Errorf("option MaxWALBytes is %d, and must be at least %d: %w", o.MaxWALBytes, minWALBytes, fs.ErrInvalid)
	}
	o.FS = guardfs.Wrap(o.FS)
	o.Logger = guard.Logger(o.Logger)
	o.MaxOpenFiles = cmp.Or(o.MaxOpenFiles, fdlimit.ForLogs(0))
	o.RetentionInterval = cmp.Or(o.RetentionInterval, time.Minute)
	o.CompactionInterval = cmp.Or(o.CompactionInterval, 15*time.Second)
	o.CompactionBufferBytes = cmp.Or(o.CompactionBufferBytes, 32<<20)
	o.MaxProducers = cmp.Or(o.MaxProducers, defaultMaxProducers)
	return o, err
}

func notNegative[T ~int | ~int64](name string, value T) error {
	if value < 0 {
		return fmt.Errorf("option %s is %v, and must not be negative: %w", name, value, fs.ErrInvalid)
	}
	return nil
}

func (o *Options) lazy() bool { return o.SyncRecords != 1 }
