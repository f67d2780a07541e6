package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// ErrCannotRaise means that [RaiseFormat] changed nothing, because a broker or this
// release does not support the format, or the store is already past it.
var ErrCannotRaise = errors.New("cannot raise the format")

// FormatStatus says how far an upgrade has got.
type FormatStatus struct {
	// Format is the store's. A broker that does not support it cannot register.
	Format int
	// Brokers holds every broker that has ever registered, in order of id.
	Brokers []BrokerFormats
}

// BrokerFormats is the range of formats that a broker supported when it last registered.
type BrokerFormats struct {
	ID brokerkit.BrokerID
	// Min and Max are zero if the store does not say.
	Min, Max int
	// A broker holds the format back only if it is Live or HoldsReplicas.
	Live, HoldsReplicas bool
}

// CheckFormat returns [brokerkit.ErrFormat] if the store is in a format that this release
// does not support. [Node.Start] checks that too; this is for a broker to call before it
// opens its directory. It reads one key, and passes a store that is empty.
func CheckFormat(ctx context.Context, store Store) error {
	err := retryBriefly(ctx, func() error { return checkFormat(ctx, store, formats.Supported()) })
	if err != nil {
		return fmt.Errorf("controller: check the store's format: %w", err)
	}
	return nil
}

// checkFormat returns an error if the store cannot be reached or its format is unsupported. A
// format key that is missing or malformed passes.
func checkFormat(ctx context.Context, store Store, supported formats.Range) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	entries, err := store.Get(ctx, controllercore.FormatKey)
	if err != nil {
		return err
	}
	if _, err := controllercore.DecodeFormat(entries[0].Value, supported); errors.Is(err, brokerkit.ErrFormat) {
		return err
	}
	return nil
}

// ReadFormat returns the store's format, and what each broker supports. It reads the
// state of every partition.
func ReadFormat(ctx context.Context, store Store) (FormatStatus, error) {
	status, _, err := readFormat(ctx, store, formats.Supported())
	if err != nil {
		return status, fmt.Errorf("controller: read the format: %w", err)
	}
	return status, nil
}

// readFormat also returns a fence: conditions that hold until the format changes or a broker
// registers.
func readFormat(ctx context.Context, store Store, supported formats.Range) (status FormatStatus, fence []Condition, err error) {
	entries, err := store.Get(ctx, controllercore.FormatKey, controllercore.LastRegistrationKey)
	if err != nil {
		return status, nil, err
	}
	c, err := readCluster(ctx, store, supported)
	if err != nil {
		return status, nil, err
	}
	status.Format = c.format
	for _, b := range controllercore.FormatSupport(c.keys) {
		status.Brokers = append(status.Brokers, BrokerFormats{
			ID: b.ID, Min: b.Formats.Min, Max: b.Formats.Max, HoldsReplicas: b.HoldsReplicas, Live: slices.Contains(c.live, strconv.Itoa(int(b.ID))),
		})
	}
	return status, slicex.Map(entries, unchanged), nil
}

// RaiseFormat moves a cluster to a later format, for good: no broker can go back to a
// release that lacks it. It returns [ErrCannotRaise] unless this release supports the
// format, and so does every broker that is live or holds a replica.
//
// Brokers may be running; the controller then begins a new term. It is safe to repeat.
func RaiseFormat(ctx context.Context, store Store, format int) error {
	return raiseFormat(ctx, store, formats.Supported(), format)
}

// RaiseFormat is the package's [RaiseFormat] on the node's store, which a lone broker
// does not otherwise expose. It returns once the node's metadata shows the format.
func (n *Node) RaiseFormat(ctx context.Context, format int) error {
	ctx, cancel := syncx.JoinContext(ctx, n.ctx)
	defer cancel()
	if err := raiseFormat(ctx, n.cfg.Store, n.cfg.formats, format); err != nil {
		return err
	}
	_, err := n.Await(ctx, func(m *Metadata) bool { return m.Format >= format })
	return err
}

func raiseFormat(ctx context.Context, store Store, supported formats.Range, format int) error {
	err := ErrConflict
	for errors.Is(err, ErrConflict) {
		err = tryRaise(ctx, store, supported, format)
	}
	if err != nil {
		return fmt.Errorf("controller: %w", err)
	}
	return nil
}

// tryRaise makes one attempt, and returns [ErrConflict] if it lost a race. Raising the format and
// registering a broker each write a key that the other is conditional on. So either this call sees
// the broker, or the broker sees the new format.
func tryRaise(ctx context.Context, store Store, supported formats.Range, format int) error {
	status, fence, err := readFormat(ctx, store, supported)
	switch {
	case err != nil:
		return fmt.Errorf("read the format: %w", err)
	case format == status.Format:
		return nil
	case format < status.Format:
		return fmt.Errorf("%w to %d: the store has format %d, and it is never lowered", ErrCannotRaise, format, status.Format)
	case !supported.Has(format):
		return fmt.Errorf("%w to %d: this release supports only %v", ErrCannotRaise, format, supported)
	}
	if blockers := status.blockers(format); len(blockers) > 0 {
		return fmt.Errorf("%w to %d: %s", ErrCannotRaise, format, strings.Join(blockers, "; "))
	}
	_, err = store.Commit(ctx, Txn{If: fence, Then: []Write{{Key: controllercore.FormatKey, Value: controllercore.EncodeFormat(format)}}})
	if err != nil {
		return fmt.Errorf("the format may or may not have been raised: %w", err)
	}
	return nil
}

// blockers describes each broker that prevents raising the store to format.
func (s FormatStatus) blockers(format int) (reasons []string) {
	for _, b := range s.Brokers {
		supported := formats.Range{Min: b.Min, Max: b.Max}
		switch {
		case supported.Has(format), !b.Live && !b.HoldsReplicas:
		case b.Max == 0:
			reasons = append(reasons, fmt.Sprintf("broker %d must register again to say what it supports", b.ID))
		case b.Live:
			reasons = append(reasons, fmt.Sprintf("broker %d supports only %v", b.ID, supported))
		default:
			reasons = append(reasons, fmt.Sprintf("broker %d, which is down but holds replicas, supports only %v", b.ID, supported))
		}
	}
	return reasons
}
