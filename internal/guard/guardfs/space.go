package guardfs

import (
	"errors"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func (d disk) Space(dir string) (_ vfs.Space, err error) {
	defer guard.Recover(&err, "FS.Space")
	if r, ok := d.next.(vfs.SpaceReporter); ok {
		return r.Space(dir)
	}
	return vfs.Space{}, errors.ErrUnsupported
}
