package zookeeper_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller/zookeeper"
)

func TestADialThatPanicsIsAServerThatCannotBeReached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := zookeeper.Open(ctx, zookeeper.Config{
			Servers: []string{"zk.invalid"},
			Dial:    func(context.Context, string, string) (net.Conn, error) { panic("a mine") },
		})
		require.ErrorContains(t, err, "panic in Dial: a mine")
	})
}
