package vfs_test

import (
	"fmt"
	"os"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// Syncing a file is not enough: its name must be synced too.
func Example() {
	disk := vfs.NewMem()
	if err := vfs.ReplaceFile(disk, "careful", []byte("data")); err != nil {
		panic(err)
	}

	f, err := disk.Open("hasty", os.O_RDWR|os.O_CREATE)
	if err != nil {
		panic(err)
	}
	defer f.Close()
	if err := f.Sync(); err != nil {
		panic(err)
	}

	fmt.Println(disk.PowerLoss(nil).List("."))
	// Output: [careful] <nil>
}
