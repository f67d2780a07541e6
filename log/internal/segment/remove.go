package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// ExtDeleted ends the name of a file that has been renamed out of the way.
//
// A reader may have a segment open, or an index mapped, that the log is done with. Windows then
// refuses to rename another file over it, and may keep its name in use after a removal. It does let
// such a file be renamed, so the file is first renamed out of the way. The next open removes
// whatever a crash or a reader leaves under such a name.
const ExtDeleted = ".deleted"

// Remove deletes one of an offset's files, if it exists.
func (d Dir) Remove(offset int64, ext string) error { return d.RemoveFile(d.File(offset, ext)) }

// RemoveSideFiles deletes all that is derived from a segment. That must be durable before the
// segment changes in any way but growing.
func (d Dir) RemoveSideFiles(base int64) error {
	for _, side := range sideFiles {
		if err := d.Remove(base, side.ext); err != nil {
			return err
		}
	}
	return nil
}

// RemoveSegment deletes a segment's side files, and then the segment.
func (d Dir) RemoveSegment(base int64) error {
	if err := d.RemoveSideFiles(base); err != nil {
		return err
	}
	return d.Remove(base, ExtLog)
}

// RemoveFile removes a file, if it exists, and frees its name even if it is open.
func (d Dir) RemoveFile(name string) error {
	if filepath.Ext(name) == ExtLog {
		name = d.moveAside(name)
	}
	err := d.FS.Remove(name)
	if errors.Is(err, fs.ErrPermission) && filepath.Ext(name) != ExtDeleted {
		name = d.moveAside(name)
		err = d.FS.Remove(name)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && filepath.Ext(name) == ExtDeleted {
		return nil
	}
	return err
}

// moveAside returns the file's new name, or its old one if it cannot be renamed, as may
// happen on a full disk.
func (d Dir) moveAside(name string) string {
	const mostHeld = 1000
	aside := name + ExtDeleted
	for n := 1; n <= mostHeld; n++ {
		err := d.FS.Rename(name, aside)
		if err == nil {
			return aside
		}
		if !errors.Is(err, fs.ErrPermission) {
			break
		}
		if _, err := d.FS.Stat(aside); errors.Is(err, fs.ErrNotExist) {
			break
		}
		aside = fmt.Sprintf("%s.%d%s", name, n, ExtDeleted) // an earlier one of that name is still held
	}
	return name
}

// CompleteSwap puts a swap file, whose name is durable, in place of the segments that
// it covers.
func (d Dir) CompleteSwap(base int64, covered []int64) error {
	if err := d.RemoveSideFiles(base); err != nil {
		return err
	}
	for _, other := range covered {
		if err := d.RemoveSegment(other); err != nil {
			return err
		}
	}
	if err := d.Sync(); err != nil {
		return err
	}
	if err := d.replaceSegment(d.File(base, ExtSwap), base); err != nil {
		return err
	}
	return d.Sync()
}

// replaceSegment renames a file over a segment that may be open. A crash may leave only the file
// named from, so that must be one that recovery puts in place.
func (d Dir) replaceSegment(from string, base int64) error {
	to := d.File(base, ExtLog)
	err := d.FS.Rename(from, to)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err := d.RemoveFile(to); err != nil {
		return err
	}
	return d.FS.Rename(from, to)
}
