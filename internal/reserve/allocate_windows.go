package reserve

import "os"

// preallocateOS sets the length, for which Windows allocates clusters and writes nothing.
func preallocateOS(f *os.File, size int64) error {
	info, err := f.Stat()
	if err != nil || info.Size() >= size {
		return err
	}
	return f.Truncate(size)
}
