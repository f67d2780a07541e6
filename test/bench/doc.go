// Package bench measures brokerkit against its peers. Each benchmark runs both sides
// in turn and reports their ratio.
package bench
