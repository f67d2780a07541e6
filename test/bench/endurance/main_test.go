package endurance

import (
	"testing"

	"github.com/brokerkit/brokerkit/test/internal/measure"
)

func TestMain(m *testing.M) { measure.Main(m) }

// sized returns how much work to do: a token amount under -short.
func sized[T any](full, token T) T {
	if testing.Short() {
		return token
	}
	return full
}

// within is the target of a figure that should not change: no more than 1.3 times as bad.
const within = 1 / 1.3
