package controllertest_test

import (
	"testing"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/controllertest"
	"github.com/brokerkit/brokerkit/controller/local"
)

func ExampleTestStore() {
	// In a _test.go file, this is func TestMyStore(t *testing.T).
	_ = func(t *testing.T) {
		controllertest.TestStore(t, func(t *testing.T) (a, b controller.Store) {
			store := local.New() // a store with servers would connect twice, to one fresh root
			t.Cleanup(func() { _ = store.Close() })
			return store, store
		})
	}
}
