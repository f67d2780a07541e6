// Package slicex adds to the standard slices package.
package slicex

// Map returns f of each item. The result is never nil, so it encodes as an empty list and not as null.
func Map[From, To any](items []From, f func(From) To) []To {
	mapped := make([]To, len(items))
	for i, item := range items {
		mapped[i] = f(item)
	}
	return mapped
}
