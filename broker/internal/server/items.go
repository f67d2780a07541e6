package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// These give package brokertest the shapes in the descriptors, for the faults that it injects.

// ItemsOf returns the items of a request. See [schema.Shape.Items].
func ItemsOf(req kmsg.Request) []schema.Item { return shapeOf(req).Items(req) }

// RefuseItems removes some items from a request. See [schema.Shape.Refuse].
func RefuseItems(req kmsg.Request, code func(schema.Item) int16) (answer kmsg.Response, amend func(kmsg.Response)) {
	return shapeOf(req).Refuse(req, code)
}

func shapeOf(req kmsg.Request) schema.Shape {
	for _, a := range kafkaAPIs {
		if a.key == req.Key() {
			return a.items
		}
	}
	return schema.Single()
}
