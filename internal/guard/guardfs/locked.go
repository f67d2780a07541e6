package guardfs

import (
	"errors"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func (d disk) Locked(name string) (_ bool, err error) {
	defer guard.Recover(&err, "FS.Locked")
	if p, ok := d.next.(vfs.LockProber); ok {
		return p.Locked(name)
	}
	return false, errors.ErrUnsupported
}
