package controllercore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestImportsNeedFormat2(t *testing.T) {
	c := &Core{cfg: Config{Format: 1}}
	errs := c.AlterImports(time.Time{}, []brokerkit.ImportChange{{}})
	require.ErrorIs(t, errs[0], ErrNeedsFormat)
	require.ErrorContains(t, errs[0], "brokerkit store format raise STORE 2")
}
