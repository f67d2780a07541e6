package raft

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/brokerkit/brokerkit/internal/reserve"
)

func TestAVoterWithNoBrokerKeepsAReserve(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, c *cluster) {
		c.start(1)
		c.await("a whole reserve", func() bool {
			files, _ := os.ReadDir(filepath.Join(c.dir, host(1), reserve.Name))
			return len(files) == reserve.Pieces+1 // one has their size
		})
	})
}
