package main

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

// machines has the kit make up members of different sizes, and judge by them.
func machines() assignortest.Options {
	return assignortest.Options{
		UserData: func(rng *rand.Rand, _ assignor.Member) []byte { return []byte(strconv.Itoa(1 + rng.IntN(8))) },
		Capacity: coresOf,
		Random:   50,
	}
}

func TestPlansAreValidAndRepeatable(t *testing.T) {
	t.Log(assignortest.Test(t, newByCores(1), machines()))
}

func TestEqualSubscriptionsAreBalanced(t *testing.T) {
	opts := machines()
	opts.Balanced, opts.EqualSubscriptions = true, true
	t.Log(assignortest.Test(t, newByCores(1), opts))
}

func TestCanHandOverCooperatively(t *testing.T) {
	assignortest.Test(t, assignor.Cooperative(newByCores(1)), machines())
}

// The strategy never looks ahead, so it can load up the one member that wants a
// later topic. The log shows the small group in which the kit catches that.
func TestUnequalSubscriptionsAreItsLimit(t *testing.T) {
	opts := machines()
	opts.Balanced = true
	_, err := assignortest.Run(newByCores(1), opts)
	if f, ok := errors.AsType[*assignortest.Failure](err); !ok || f.Property != assignortest.Balance {
		t.Fatalf("got %v, want a failure of balance", err)
	}
	t.Log(err)
}
