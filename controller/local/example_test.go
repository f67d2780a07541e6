package local_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
)

func Example() {
	store := local.New() // or local.Open(path), to keep it on disk
	defer store.Close()

	create := controller.Txn{
		If:   []controller.Condition{{Key: "/greeting", Version: controller.Absent}},
		Then: []controller.Write{{Key: "/greeting", Value: []byte("hello")}},
	}
	_, err := store.Commit(context.Background(), create)
	fmt.Println(err)
	_, err = store.Commit(context.Background(), create)
	fmt.Println(errors.Is(err, controller.ErrConflict))
	// Output:
	// <nil>
	// true
}
