package assignor

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
)

// A partitionList is some partitions of one topic. Subscriptions, assignments
// and the sticky strategy's user data each hold an array of them.
type partitionList struct {
	topic      string
	partitions []int32
}

// sortedLists returns the lists that are not empty, in the order of their names.
func sortedLists(byTopic map[string][]int32) []partitionList {
	lists := make([]partitionList, 0, len(byTopic))
	for topic, partitions := range byTopic {
		if len(partitions) > 0 {
			lists = append(lists, partitionList{topic, partitions})
		}
	}
	slices.SortFunc(lists, func(a, b partitionList) int { return strings.Compare(a.topic, b.topic) })
	return lists
}

// A topicOrder does the work of sortedLists for many shares without sorting each. It ranks the
// topic names that it has met, and then orders a share by putting each list in the slot of its
// rank. A share with a name that has no rank yet is sorted the slow way. The zero value is ready
// for use.
type topicOrder struct {
	names      []string // in order
	ranks      map[string]int
	missed     []string // met since the last ranking, and not in it
	slowSorted int      // names sorted the slow way since then

	// Scratch. A bit of present is set while that slot is in use.
	slots   [][]int32
	present []uint64
	sorted  []partitionList
}

// lists returns what sortedLists would. The result is valid until the next call.
func (o *topicOrder) lists(byTopic map[string][]int32) []partitionList {
	known := len(o.missed)
	for topic, partitions := range byTopic {
		if rank, ok := o.ranks[topic]; !ok {
			o.missed = append(o.missed, topic)
		} else if len(partitions) > 0 {
			o.slots[rank] = partitions
			o.present[rank/64] |= 1 << (rank % 64)
		}
	}
	if len(o.missed) > known {
		clear(o.present)
		// Rank again only once the slow sorts have cost as much as ranking will.
		o.slowSorted += len(byTopic)
		if o.slowSorted >= len(o.names) {
			o.rank()
		}
		return sortedLists(byTopic)
	}

	o.sorted = o.sorted[:0]
	for i, word := range o.present {
		for ; word != 0; word &= word - 1 {
			rank := i*64 + bits.TrailingZeros64(word)
			o.sorted = append(o.sorted, partitionList{o.names[rank], o.slots[rank]})
		}
	}
	clear(o.present)
	return o.sorted
}

func (o *topicOrder) rank() {
	names := sortedSet(append(o.names, o.missed...))
	*o = topicOrder{
		names:   names,
		ranks:   make(map[string]int, len(names)),
		slots:   make([][]int32, len(names)),
		present: make([]uint64, (len(names)+63)/64),
	}
	for rank, name := range names {
		o.ranks[name] = rank
	}
}

// appendPartitions writes each list's partitions in rising order.
func appendPartitions(b []byte, lists []partitionList) []byte {
	b = kbin.AppendArrayLen(b, len(lists))
	for _, list := range lists {
		partitions := list.partitions
		if !slices.IsSorted(partitions) {
			partitions = slices.Sorted(slices.Values(partitions))
		}
		b = kbin.AppendString(b, list.topic)
		b = kbin.AppendArrayLen(b, len(partitions))
		for _, p := range partitions {
			b = kbin.AppendInt32(b, p)
		}
	}
	return b
}

// listAt returns views of the name and the partitions of the list encoded at
// b[at:], and where it ends, which is negative if it is cut short. A null array
// is an empty one.
func listAt(b []byte, at int) (topic, partitions []byte, end int) {
	if len(b)-at < 2 {
		return nil, nil, -1
	}
	name := int(int16(binary.BigEndian.Uint16(b[at:])))
	first := at + 2 + name + 4
	if name < 0 || first > len(b) {
		return nil, nil, -1
	}
	count := int(max(int32At(b[first-4:], 0), 0))
	if count > (len(b)-first)/4 {
		return nil, nil, -1
	}
	end = first + 4*count
	return b[at+2 : first-4], b[first:end], end
}

// readPartitions returns nil for an empty array. The keys are views of the
// reader's bytes.
func readPartitions(r *kbin.Reader) map[string][]int32 {
	var size, topics, total int
	for n := r.ArrayLen(); n > 0 && size >= 0; n-- {
		var partitions []byte
		_, partitions, size = listAt(r.Src, size)
		if len(partitions) > 0 {
			topics++
			total += len(partitions) / 4
		}
	}
	lists := r.Span(size) // a negative size fails the reader
	if total == 0 || !r.Ok() {
		return nil
	}

	byTopic := make(map[string][]int32, topics)
	all := make([]int32, total)
	for at := 0; at < size; {
		var name, partitions []byte
		name, partitions, at = listAt(lists, at)
		if len(partitions) == 0 {
			continue
		}
		topic := kbin.UnsafeString(name)
		n := len(partitions) / 4
		list := all[:n:n]
		all = all[n:]
		for i := range list {
			list[i] = int32At(partitions, i)
		}
		if earlier, ok := byTopic[topic]; ok {
			list = append(earlier, list...)
		}
		byTopic[topic] = list
	}
	return byTopic
}

func int32At(b []byte, i int) int32 { return int32(binary.BigEndian.Uint32(b[4*i:])) }
