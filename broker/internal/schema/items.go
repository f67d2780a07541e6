package schema

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// Item is the smallest part of a request that can have an error of its own. Fields that
// the request does not give are zero, and Partition is then -1.
type Item struct {
	Group           string
	TransactionalID string
	Topic           string
	TopicID         brokerkit.TopicID
	Partition       int32
}

// Items returns a request's items. One that lists none is a single item itself.
func (s Shape) Items(req kmsg.Request) (all []Item) {
	s.Refuse(req, func(item Item) int16 {
		all = append(all, item)
		return 0
	})
	return all
}

// Whole returns what a request says of all its items: its group and its transactional id, if it has them.
func Whole(req kmsg.Request) Item { return Item{Partition: -1}.with(reflect.ValueOf(req).Elem(), "") }

// Lists reports whether a request names anything. One for "all topics" does not.
func (s Shape) Lists(req kmsg.Request) bool {
	l := s.at(req.GetVersion())
	return l.list == "" || reflect.ValueOf(req).Elem().FieldByName(l.list).Len() > 0
}

// RefuseAll returns the response that gives an error for a whole request, or for each
// item if the version has no place for that.
func (s Shape) RefuseAll(req kmsg.Request, code int16) kmsg.Response {
	resp := req.ResponseKind()
	blank := string(resp.AppendTo(nil))
	setError(reflect.ValueOf(resp).Elem(), code)
	if string(resp.AppendTo(nil)) == blank {
		if _, amend := s.Refuse(req, func(Item) int16 { return code }); amend != nil {
			amend(resp)
		}
	}
	return resp
}

// Refuse removes from a request each item for which code returns an error code. The rest is to be
// served, and amend, unless nil, then adds the refusals to its response. If the request is
// refused as a whole, answer is the response, and nothing is to be served.
func (s Shape) Refuse(req kmsg.Request, code func(Item) int16) (answer kmsg.Response, amend func(kmsg.Response)) {
	l := s.at(req.GetVersion())
	body := reflect.ValueOf(req).Elem()
	refusals := req.ResponseKind()
	whole := Whole(req)
	if l.list == "" || !s.Lists(req) {
		if c := code(whole); c != 0 {
			setError(reflect.ValueOf(refusals).Elem(), c)
			return refusals, nil
		}
		return nil, nil
	}

	answers := reflect.ValueOf(refusals).Elem().FieldByName(l.answers)
	keep(body.FieldByName(l.list), func(entry reflect.Value) bool {
		item := whole.with(entry, l.name)
		if l.partitioned {
			return refusePartitions(entry, item, answers, code)
		}
		c := code(item)
		if c != 0 {
			setError(addAnswer(answers, entry, l.name), c)
		}
		return c == 0
	})
	if answers.Len() == 0 {
		return nil, nil
	}
	if fetch, ok := req.(*kmsg.FetchRequest); ok {
		fetch.MaxWaitMillis = 0 // an error is answered at once
	}
	if fetch, ok := req.(*kmsg.ShareFetchRequest); ok {
		fetch.MaxWaitMillis = 0
	}
	return nil, func(resp kmsg.Response) {
		merge(reflect.ValueOf(resp).Elem().FieldByName(l.answers), answers, l.partitioned)
	}
}

// refusePartitions moves a topic's refused partitions from the request to answers. It reports
// whether the topic is to stay in the request.
func refusePartitions(topic reflect.Value, item Item, answers reflect.Value, code func(Item) int16) bool {
	var refused reflect.Value
	partitions := topic.FieldByName("Partitions")
	keep(partitions, func(partition reflect.Value) bool {
		c := code(item.with(partition, "Partition"))
		if c != 0 {
			if !refused.IsValid() {
				refused = addAnswer(answers, topic, "").FieldByName("Partitions")
			}
			setError(addAnswer(refused, partition, "Partition"), c)
		}
		return c == 0
	})
	return partitions.Len() > 0 || !refused.IsValid()
}

// keep filters a slice in place. It never makes one nil, which means "all" to Kafka.
func keep(list reflect.Value, wanted func(reflect.Value) bool) {
	n := 0
	for i := range list.Len() {
		if entry := list.Index(i); wanted(entry) {
			list.Index(n).Set(entry)
			n++
		}
	}
	list.SetLen(n)
}

// identity returns the fields that say what an entry is about. A bare string or number
// counts as the named field.
func identity(entry reflect.Value, name string) map[string]reflect.Value {
	if entry.Kind() != reflect.Struct {
		return map[string]reflect.Value{name: entry}
	}
	fields := map[string]reflect.Value{}
	for _, name := range []string{"Group", "GroupID", "CoordinatorKey", "TransactionalID", "Topic", "TopicID", "Partition", "ResourceType", "ResourceName"} {
		if field := reflect.Indirect(entry.FieldByName(name)); field.IsValid() {
			fields[name] = field
		}
	}
	return fields
}

// with returns the item with the fields that entry gives filled in.
func (item Item) with(entry reflect.Value, name string) Item {
	fields := identity(entry, name)
	for name, field := range fields {
		switch name {
		case "Group", "GroupID", "CoordinatorKey", "Key":
			item.Group = field.String()
		case "TransactionalID":
			item.TransactionalID = field.String()
		case "Topic":
			item.Topic = field.String()
		case "TopicID":
			item.TopicID = field.Interface().([16]byte)
		case "Partition":
			item.Partition = int32(field.Int())
		case "ResourceName":
			switch fields["ResourceType"].Interface() {
			case kmsg.ConfigResourceTypeTopic:
				item.Topic = field.String()
			case kmsg.ConfigResourceTypeGroupConfig:
				item.Group = field.String()
			}
		}
	}
	return item
}

// addAnswer appends to a response's list an element about the same thing as entry.
func addAnswer(answers, entry reflect.Value, name string) reflect.Value {
	answer := reflect.New(answers.Type().Elem())
	answer.Interface().(interface{ Default() }).Default()
	for name, value := range identity(entry, name) {
		field := answer.Elem().FieldByName(name)
		if field.Kind() == reflect.Pointer {
			field.Set(reflect.New(value.Type()))
		}
		if field.IsValid() {
			reflect.Indirect(field).Set(value)
		}
	}
	answers.Set(reflect.Append(answers, answer.Elem()))
	return answers.Index(answers.Len() - 1)
}

// setError sets an answer's error code. It also sets the fields that Kafka gives a value beside an
// error, where kmsg's default is zero.
func setError(answer reflect.Value, code int16) {
	if field := answer.FieldByName("ErrorCode"); field.IsValid() {
		field.SetInt(int64(code))
	}
	switch a := answer.Addr().Interface().(type) {
	case *kmsg.ProduceResponseTopicPartition:
		a.BaseOffset = -1
	case *kmsg.FetchResponseTopicPartition:
		a.HighWatermark = -1
		a.RecordBatches = []byte{}
	case *kmsg.ShareFetchResponseTopicPartition:
		a.AcknowledgeErrorCode = code
		a.Records = []byte{}
	case *kmsg.DeleteRecordsResponseTopicPartition:
		a.LowWatermark = -1
	case *kmsg.OffsetFetchResponseTopicPartition:
		a.Offset = -1
		a.Metadata = new("")
	case *kmsg.InitProducerIDResponse:
		a.ProducerEpoch = -1
	case *kmsg.FindCoordinatorResponse:
		a.NodeID, a.Port = -1, -1
	case *kmsg.FindCoordinatorResponseCoordinator:
		a.NodeID, a.Port = -1, -1
	}
}

// merge adds refusals to the answers, keeping each topic's partitions together.
func merge(answers, refusals reflect.Value, partitioned bool) {
	served := map[Item]int{}
	for i := 0; partitioned && i < answers.Len(); i++ {
		served[Item{}.with(answers.Index(i), "")] = i
	}
	for i := range refusals.Len() {
		refusal := refusals.Index(i)
		if at, ok := served[Item{}.with(refusal, "")]; ok {
			partitions := answers.Index(at).FieldByName("Partitions")
			partitions.Set(reflect.AppendSlice(partitions, refusal.FieldByName("Partitions")))
		} else {
			answers.Set(reflect.Append(answers, refusal))
		}
	}
}
