// Package importer copies a running Kafka cluster into a brokerkit cluster, and keeps every offset.
//
// Batches are copied as they are, with their gaps, transactions and leader epochs. So are topics'
// settings, groups' offsets and ACLs, and consumers can move over with no translation. The source is
// only read.
//
// An imported topic can be read at once. It takes clients' writes only after the cut-over:
//
//	importer.Run(ctx, from, to, importer.Options{Follow: true})  // while the source is in use
//	importer.Run(ctx, from, to, importer.Options{CutOver: true}) // once its clients have stopped
//
// All the state of an import is in the target, so any run resumes an earlier one. If that is still
// going, the later run takes its topics over.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Test for these with [errors.Is]. A broker's refusal also matches its error in package kerr.
var (
	// ErrSource comes with any failure to read the source.
	ErrSource = errors.New("the source")
	// ErrOtherData means that a topic of that name exists in the target, and is not a copy of the
	// source's. Nothing in it has changed.
	ErrOtherData = errors.New("the target holds other data")
	// ErrMismatch means that the copy differs from the source, as after an unclean election there.
	// Delete the topic in the target, and import it again.
	ErrMismatch = errors.New("the copy differs from the source")
	// ErrInUse means that the cut-over must wait for producers, transactions or groups to stop.
	ErrInUse = errors.New("cannot cut over")
	// ErrTakenOver means that a later import has taken a topic over. With [Options.Follow] that is
	// the normal end, and no error.
	ErrTakenOver = errors.New("another import has taken over")
	// ErrStalled comes with the last of the failures that lasted for [Options.Timeout].
	ErrStalled = errors.New("no progress")
)

// Options adjusts [Run]. The zero value copies and verifies all that the source has now.
type Options struct {
	// Topics, if empty, is all but the coordinators' own.
	Topics []string
	// Follow goes on copying, new topics and partitions too, until the context ends or later imports
	// have taken over every topic.
	Follow bool
	// CutOver opens the topics to clients' writes, once all is copied and verified. It gives [ErrInUse]
	// while the source has an open transaction, takes new records, or has members in a group. For
	// a topic that is cut over already, it gives that if the source has taken records since.
	CutOver bool

	// SkipGroups names groups that are neither copied nor waited for.
	SkipGroups []string
	// SkipACLs copies none. Without it, a source that has an authorizer needs a target with one.
	SkipACLs bool
	// ReplicationFactor is that of new topics. Zero selects the target's default.
	ReplicationFactor int

	// Timeout is how long failures that may pass are retried with no progress. Zero selects 30
	// seconds. Once it has caught up, an import that follows retries for ever.
	Timeout time.Duration
	// Progress, unless nil, is called about once a second, on the goroutine that called Run.
	Progress func(Progress)
}

// Stage is what an import is doing.
type Stage string

// The stages.
const (
	Copying   Stage = "copying"
	Verifying Stage = "verifying"
	// CaughtUp means that all that the source had a moment ago is copied, groups' offsets included.
	CaughtUp Stage = "caught up"
)

// Progress describes an import under way.
type Progress struct {
	Stage Stage `json:"stage"`
	// Remaining is how many offsets the stage has yet to cover, in all partitions.
	Remaining int64 `json:"remaining"`
	// CopiedBytes and VerifiedBytes count this run's.
	CopiedBytes   int64 `json:"copied_bytes"`
	VerifiedBytes int64 `json:"verified_bytes"`
	// Notes holds those of [Report.Notes] that are new.
	Notes []string `json:"notes,omitzero"`
}

// Report is the outcome of [Run].
type Report struct {
	// Topics is in order of name.
	Topics []Topic `json:"topics"`
	// Groups names, in order, those that have offsets in the topics.
	Groups []string `json:"groups"`
	// ACLs counts the source's rules that the target has.
	ACLs          int   `json:"acls"`
	CopiedBytes   int64 `json:"copied_bytes"`
	VerifiedBytes int64 `json:"verified_bytes"`
	// Notes says what was not carried over as it was, such as a setting that brokerkit lacks.
	Notes []string `json:"notes"`
}

// Topic is the state of one imported topic.
type Topic struct {
	Name    string `json:"name"`
	CutOver bool   `json:"cut_over"`
	// Partitions is indexed by number. It is empty if another run has cut the topic over or taken it over.
	Partitions []Partition `json:"partitions"`
}

// Partition is the offsets of one imported partition.
type Partition struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Verified is the offset below which both clusters agree.
	Verified int64 `json:"verified"`
	// SourceEnd is above End if the source has an open transaction there, or has taken records since.
	SourceEnd int64 `json:"source_end"`
}

const defaultTimeout = 30 * time.Second

// Run copies from one cluster to another, which must be brokerkit's, and verifies the copy. The
// clients hold the addresses, TLS and logins, and must not be members of a group. The report says how
// far it got, also after an error.
func Run(ctx context.Context, from, to *kgo.Client, opts Options) (Report, error) {
	r := newRun(from, to, opts)
	err := opts.check()
	if err == nil {
		err = r.execute(ctx)
	}
	return r.report(), err
}

func (o Options) check() error {
	switch {
	case o.Follow && o.CutOver:
		return errors.New("an import either follows or cuts over: run one for each")
	case o.ReplicationFactor < 0 || o.ReplicationFactor > math.MaxInt16:
		return fmt.Errorf("%d is not a replication factor", o.ReplicationFactor)
	case o.Timeout < 0:
		return fmt.Errorf("the timeout is %v, and must not be negative", o.Timeout)
	}
	return nil
}

func (o Options) timeout() time.Duration { return cmp.Or(o.Timeout, defaultTimeout) }
