package private

import (
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"
)

func TestWhatIsCreatedAdmitsOnlyItsOwnerAndTheSystem(t *testing.T) {
	dir, file := filepath.Join(t.TempDir(), "a", "b"), filepath.Join(t.TempDir(), "file")
	require.NoError(t, MkdirAll(dir))
	f, err := OpenFile(file, os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	require.NoError(t, f.Close())
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	require.NoError(t, err)
	for _, path := range []string{dir, filepath.Dir(dir), file} {
		descriptor, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
		require.NoError(t, err)
		list, _, err := descriptor.DACL()
		require.NoError(t, err)
		require.NotZero(t, list.AceCount)
		for i := range uint32(list.AceCount) {
			var entry *windows.ACCESS_ALLOWED_ACE
			require.NoError(t, windows.GetAce(list, i, &entry))
			who := (*windows.SID)(unsafe.Pointer(&entry.SidStart))
			require.True(t, who.Equals(user.User.Sid) || who.IsWellKnown(windows.WinLocalSystemSid), "%s admits %s", path, who)
		}
	}
}
