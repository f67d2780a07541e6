package controller

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheLastDeletedNamesAreKept(t *testing.T) {
	var d deletedNames
	const count = 2*deletedNamesKept + 1
	for i := range count {
		d.add([]string{strconv.Itoa(i)})
	}
	require.False(t, d.has("0"))
	require.True(t, d.has(strconv.Itoa(count-deletedNamesKept)))
	require.True(t, d.has(strconv.Itoa(count-1)))
}
