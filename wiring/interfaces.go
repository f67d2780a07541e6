package wiring

import (
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/replica"
)

// These interfaces are optional, so without this a changed method would go unnoticed.
var (
	_ coordinator.ConfirmingJournal = (*replica.Journal)(nil)
	_ replica.StateReader           = (*controller.Node)(nil)
)
