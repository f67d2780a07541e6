package private

import (
	"fmt"
	"io/fs"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"
)

// ownerOnly is an access list that admits the process's user, and SYSTEM, the counterpart of root.
// It is protected, so it inherits nothing from a parent. What is created in a directory inherits
// it.
var ownerOnly = sync.OnceValues(func() (*windows.SecurityAttributes, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	descriptor, err := windows.SecurityDescriptorFromString(fmt.Sprintf("D:P(A;OICI;FA;;;%s)(A;OICI;FA;;;SY)", user.User.Sid))
	if err != nil {
		return nil, err
	}
	return &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}, nil
})

func prepare(name string) (*uint16, *windows.SecurityAttributes, error) {
	path, err := windows.UTF16PtrFromString(name)
	if err != nil {
		return nil, nil, err
	}
	attributes, err := ownerOnly()
	return path, attributes, err
}

// OpenFile is [os.OpenFile] with an access list for the owner only. Unlike that, it also lets the
// file be renamed and removed while it is open.
func OpenFile(name string, flag int) (*os.File, error) {
	path, attributes, err := prepare(name)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	access := uint32(windows.GENERIC_READ)
	if flag&(os.O_RDWR|os.O_WRONLY) != 0 {
		access |= windows.GENERIC_WRITE
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	h, err := windows.CreateFile(path, access, share, attributes, disposition(flag), windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(h), name), nil
}

func disposition(flag int) uint32 {
	create, truncate := flag&os.O_CREATE != 0, flag&os.O_TRUNC != 0
	switch {
	case create && flag&os.O_EXCL != 0:
		return windows.CREATE_NEW
	case create && truncate:
		return windows.CREATE_ALWAYS
	case create:
		return windows.OPEN_ALWAYS
	case truncate:
		return windows.TRUNCATE_EXISTING
	}
	return windows.OPEN_EXISTING
}

// Mkdir is [os.Mkdir] with an access list for the owner only.
func Mkdir(name string) error {
	path, attributes, err := prepare(name)
	if err == nil {
		err = windows.CreateDirectory(path, attributes)
	}
	if err != nil {
		return &fs.PathError{Op: "mkdir", Path: name, Err: err}
	}
	return nil
}
