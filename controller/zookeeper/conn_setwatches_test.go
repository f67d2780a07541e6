package zookeeper

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRepliesWaitUntilTheClientRestoresItsTriggers(t *testing.T) {
	const opGetData = 4
	request := func(op uint32) []byte { return binary.BigEndian.AppendUint32(make([]byte, opAt), op) }
	for name, release := range map[string]func(*watchRestoringConn){
		"it does":       func(r *watchRestoringConn) { _, _ = r.Write(request(opSetWatches)) },
		"it hangs up":   func(r *watchRestoringConn) { _ = r.Close() },
		"it never does": func(*watchRestoringConn) { time.Sleep(handshakeTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, server := net.Pipe()
				go func() { _, _ = io.Copy(server, server) }()
				r := newWatchRestoringConn(t.Context(), client)
				defer r.Close()
				replies := make(chan struct{}, 4)
				go func() {
					for reply := request(0); ; replies <- struct{}{} {
						if _, err := r.Read(reply); err != nil {
							return
						}
					}
				}()
				// The first is a handshake, whose bytes may look like any operation.
				for _, op := range []uint32{opSetWatches, opSetAuth, opGetData} {
					_, err := r.Write(request(op))
					require.NoError(t, err)
					synctest.Wait()
				}
				require.Len(t, replies, 2)
				release(r)
				synctest.Wait()
				require.Greater(t, len(replies), 2)
			})
		})
	}
}
