package share

import (
	"context"

	"github.com/brokerkit/brokerkit/coordinator"
	core "github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// MaxRecordBytes is the size of the largest batch that a coordinator appends. Its journals must
// accept that much.
const MaxRecordBytes = core.MaxRecordBytes

// A Journal stores the records of one partition. Unlike the journals of other coordinators it must not
// be compacted, and must delete only what it is told to: a record may hold just a change to the state.
type Journal interface {
	coordinator.Journal
	// EndOffset returns the offset that the next record will get. It must not wait.
	EndOffset() (int64, error)
	// DeleteBefore deletes the records below an offset that EndOffset returned. The records that replace
	// them are committed, and no crash may lose those and yet keep the deletion. It may overlap other calls.
	DeleteBefore(ctx context.Context, offset int64) error
}
