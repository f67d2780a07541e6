package offline

import (
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/log"
)

const stateNeedsRecovery = "needs_recovery"

// A logReport is the result of verifying or repairing one log.
type logReport struct {
	Dir string `json:"dir"`
	// State is sound, damaged, needs_recovery, repaired or failed.
	State       string `json:"state"`
	StartOffset *int64 `json:"start_offset,omitempty"`
	EndOffset   *int64 `json:"end_offset,omitempty"`
	// Detached is set if a repair left the log with no more need of its write-ahead log. Restored holds the
	// first and last offset that it put back from there.
	Detached bool      `json:"detached,omitempty"`
	Restored *[2]int64 `json:"restored,omitempty"`
	// Lost holds the first and last of each run of offsets that a repair gave up.
	Lost [][2]int64 `json:"lost,omitempty"`
	Kept []string   `json:"kept,omitempty"`
	// Restamped counts the batches whose damaged leader epoch a repair wrote again.
	Restamped int `json:"restamped,omitempty"`
	// Unknown holds the transactions whose outcome the damage has hidden.
	Unknown []unknownOutcome `json:"unknown_outcomes,omitempty"`
	// LackedWAL is set if a repair accepted a log that was parted from its write-ahead log.
	LackedWAL bool   `json:"lacked_wal,omitempty"`
	Error     string `json:"error,omitempty"`

	err error
}

// An unknownOutcome is a [log.UnknownOutcome], with its first offset and its last.
type unknownOutcome struct {
	ProducerID int64    `json:"producer_id"`
	Offsets    [2]int64 `json:"offsets"`
	Aborted    bool     `json:"aborted"`
}

func (f logReport) print(p *cli.Printer) {
	if f.State == stateNeedsRecovery {
		p.Linef("%s: needs recovery", f.Dir)
	}
	if f.Error != "" {
		return // standard error has it
	}
	p.Linef("%s: %s, start offset %d, end offset %d", f.Dir, f.State, *f.StartOffset, *f.EndOffset)
	if f.Restored != nil {
		p.Linef("  put back offsets %d to %d from the write-ahead log", f.Restored[0], f.Restored[1])
	}
	if f.Detached {
		p.Linef("  detached from the write-ahead log: the directory is now complete by itself")
	}
	for _, run := range f.Lost {
		p.Linef("  lost offsets %d to %d", run[0], run[1])
	}
	for _, u := range f.Unknown {
		result := "it was committed or still open, and the producer's next marker decides it"
		if u.Aborted {
			result = "it now counts as aborted, and may have been committed"
		}
		p.Linef("  the outcome of producer %d's transaction at offsets %d to %d is unknown: %s", u.ProducerID, u.Offsets[0], u.Offsets[1], result)
	}
	if f.LackedWAL {
		p.Linef("  its write-ahead log was missing or damaged: records from offset %d on may have been lost", *f.EndOffset)
	}
	if f.Restamped > 0 {
		p.Linef("  batches given their leader epoch again, with nothing lost: %d", f.Restamped)
	}
	for _, path := range f.Kept {
		p.Linef("  kept %s", path)
	}
}

// fail puts an error in the report, unless it is nil.
func (f *logReport) fail(err error) {
	if err == nil {
		return
	}
	f.err = err
	f.State = "failed"
	switch {
	case errors.Is(err, log.ErrCorrupt):
		f.State = "damaged"
	case errors.Is(err, log.ErrNeedsRecovery):
		f.State = stateNeedsRecovery
		err = errNeedsRecovery(f.Dir)
	case errors.Is(err, log.ErrLocked):
		err = errInUse(f.Dir)
	}
	f.Error = err.Error()
}

// failuresOf returns a command's errors. What happens to all of a broker's logs at once is said once.
func failuresOf(reports []logReport) (failed cli.Errors) {
	var crashed, inUse []string
	for _, f := range reports {
		switch {
		case errors.Is(f.err, log.ErrCorrupt):
			failed = append(failed, cli.WithCode(cli.Damaged, f.err))
		case errors.Is(f.err, log.ErrNeedsRecovery):
			crashed = append(crashed, f.Dir)
		case errors.Is(f.err, log.ErrLocked):
			inUse = append(inUse, f.Dir)
		case f.err != nil:
			failed = append(failed, f.err)
		}
	}
	if len(crashed) > 0 {
		failed = append(failed, errNeedsRecovery(crashed...))
	}
	if len(inUse) > 0 {
		failed = append(failed, errInUse(inUse...))
	}
	return failed
}

func errNeedsRecovery(dirs ...string) error {
	subject := dirs[0] + ": the log needs"
	if len(dirs) > 1 {
		subject = fmt.Sprintf("%d logs need", len(dirs))
	}
	return fmt.Errorf("%s recovery after a crash, since some records are only in the write-ahead log: start the broker, or run brokerkit log repair", subject)
}

func errInUse(dirs ...string) error {
	subject := dirs[0] + " is"
	if len(dirs) > 1 {
		subject = fmt.Sprintf("%d logs are", len(dirs))
	}
	return fmt.Errorf("%s in use: stop the broker first, or check with brokerkit log verify", subject)
}
