package schema

import "slices"

// A Shape says where each version of a request lists its items, and where the response answers
// them. The zero value is for a request that is a single item.
type Shape struct {
	listings []listing // by ascending version
}

// A listing is a shape from one version on. With no list, the request is a single item.
type listing struct {
	since int16
	// list and answers name the fields of the request and of the response.
	list, answers string
	// name is the answer's field for an item that is a bare string.
	name string
	// partitioned is set if the list is of topics, and the items are their partitions.
	partitioned bool
}

// Single is the shape of a request that is itself the only item.
func Single() Shape { return Shape{[]listing{{}}} }

// Partitions is the shape of a request whose items are the Partitions of its Topics.
func Partitions() Shape {
	return Shape{[]listing{{list: "Topics", answers: "Topics", partitioned: true}}}
}

// Structs is the shape of a request whose items are the structures in the named field. The
// response answers them in a field of the same name.
func Structs(list string) Shape { return Shape{[]listing{{list: list, answers: list}}} }

// Strings is the shape of a request whose items are the strings in the field list. The response
// answers them in the field answers, with structures that repeat the string in their field name.
func Strings(list, answers, name string) Shape {
	return Shape{[]listing{{list: list, answers: answers, name: name}}}
}

// Since returns a shape that is s before the version, and later from then on. The version must be
// above any that s was given.
func (s Shape) Since(version int16, later Shape) Shape {
	l := later.at(version)
	l.since = version
	return Shape{append(slices.Clip(s.listings), l)}
}

func (s Shape) at(version int16) (found listing) {
	for i, l := range s.listings {
		if i == 0 || l.since <= version {
			found = l
		}
	}
	return found
}
