package coordinatorcore

import (
	"errors"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// Package coordinator exports these, and says what each means.
var (
	ErrMemberIDRequired      = errors.New("coordinator: join again with the member id given")
	ErrRebalancing           = consumercore.ErrRebalancing
	ErrIllegalGeneration     = consumercore.ErrIllegalGeneration
	ErrUnknownMember         = consumercore.ErrUnknownMember
	ErrFencedInstance        = consumercore.ErrFencedInstance
	ErrInconsistentProtocol  = consumercore.ErrInconsistentProtocol
	ErrInvalidGroupID        = errors.New("coordinator: invalid group id")
	ErrInvalidRequest        = consumercore.ErrInvalidRequest
	ErrInvalidSessionTimeout = errors.New("coordinator: invalid session timeout")
	ErrLimit                 = errors.New("coordinator: over a limit")
	ErrGroupFull             = errors.New("coordinator: the group is full")
	ErrMetadataTooLarge      = errors.New("coordinator: the offset's metadata is too large")
	ErrGroupNotFound         = errors.New("coordinator: no such group")
	ErrGroupNotEmpty         = errors.New("coordinator: the group has members")
	ErrSubscribed            = errors.New("coordinator: the group is subscribed to the topic")
)

// ErrGuardVoid means that a transaction may have ended since its [Guard] was taken.
var ErrGuardVoid = errors.New("coordinator: the transaction may have ended while it was verified")
