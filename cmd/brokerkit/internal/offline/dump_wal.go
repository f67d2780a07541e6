package offline

import (
	"errors"
	"path/filepath"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/log"
)

// checkComplete returns an error if a dump of some segments may lack acknowledged records, because
// they are only in the write-ahead log or were lost with it. The dump itself shows other damage.
func checkComplete(segments []string) error {
	if len(segments) == 0 || !segmentName.MatchString(filepath.Base(segments[0])) {
		return nil
	}
	l, err := log.Open(filepath.Dir(segments[0]), log.Options{ReadOnly: true})
	if err == nil {
		return l.Close()
	}
	if damage, ok := errors.AsType[*log.CorruptError](err); ok && filepath.Base(damage.File) == checkpointName {
		return cli.WithCode(cli.Damaged, err)
	}
	if errors.Is(err, log.ErrNeedsRecovery) {
		return errNeedsRecovery(filepath.Dir(segments[0]))
	}
	return nil
}
