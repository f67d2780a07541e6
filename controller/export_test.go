package controller

import (
	"context"

	"github.com/brokerkit/brokerkit/internal/formats"
)

// SetFormats makes the node one of a release that supports other formats.
func (c *Config) SetFormats(supported formats.Range) { c.formats = supported }

// RaiseFormatAs is [RaiseFormat] in such a release.
func RaiseFormatAs(ctx context.Context, store Store, supported formats.Range, format int) error {
	return raiseFormat(ctx, store, supported, format)
}
