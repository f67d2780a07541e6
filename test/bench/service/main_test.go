package service

import (
	"testing"

	"github.com/brokerkit/brokerkit/test/internal/measure"
)

func TestMain(m *testing.M) { measure.Main(m) }

// sized returns how much work to do: a token amount under -short.
func sized(full, token int) int {
	if testing.Short() {
		return token
	}
	return full
}
