package conformance

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	started = time.Now().UnixMilli()
	// t0 is the time of scripted records: clearly not now, and within retention.
	t0 = started - 24*time.Hour.Milliseconds()
)

// ordered holds the lists whose order carries meaning. Kafka's order for the rest
// is that of a hash table, so they are sorted. Lists of replicas keep their order, but for the ISR.
var ordered = []reflect.Type{
	reflect.TypeFor[kmsg.FetchResponseTopic](),
	reflect.TypeFor[kmsg.FetchResponseTopicPartition](),
	reflect.TypeFor[kmsg.ProduceResponseTopicPartitionErrorRecord](),
	reflect.TypeFor[kmsg.DescribeConfigsResponseResourceConfigConfigSynonym](),
}

// A renderer turns responses into lines that are equal for two brokers that
// behave alike. A field that holds its schema's default is left out.
type renderer struct {
	prefix string // of this play's names
	// ports are those of the brokers, in order of id.
	ports []string
	// aliases stand for what each broker chooses for itself. They keep identity:
	// an id has the same alias wherever it appears.
	aliases  map[string]string
	messages []string
}

func newRenderer(prefix string, addrs []string) renderer {
	r := renderer{prefix: prefix, aliases: map[string]string{}}
	for _, addr := range addrs {
		_, port, _ := net.SplitHostPort(addr) // it has been dialled, so it parses
		r.ports = append(r.ports, port)
	}
	return r
}

// alias shows a topic, member, producer or session id as name from now on.
func (r *renderer) alias(id any, name string) { r.aliases[fmt.Sprint(id)] = "<" + name + ">" }

func (r *renderer) aliasOf(kind string, id any) string {
	key := fmt.Sprint(id)
	if _, ok := r.aliases[key]; !ok {
		r.alias(id, fmt.Sprintf("%s %d", kind, len(r.aliases)))
	}
	return r.aliases[key]
}

func (r *renderer) render(value any) (answer string, messages []string) {
	r.messages = nil
	answer = r.value("", reflect.ValueOf(value))
	return strings.ReplaceAll(answer, r.prefix, ""), r.messages
}

func (r *renderer) value(field string, v reflect.Value) string {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return "null"
		}
		return r.value(field, v.Elem())
	case reflect.Struct:
		return r.fields(v)
	case reflect.Slice:
		return r.list(field, v)
	case reflect.Array:
		if v.IsZero() {
			return "zero"
		}
		return r.aliasOf("id", v.Interface())
	case reflect.String:
		return r.text(field, v.String())
	case reflect.Int16, reflect.Int32, reflect.Int64:
		return r.number(field, v.Int())
	default:
		return fmt.Sprint(v.Interface())
	}
}

func (r *renderer) fields(v reflect.Value) string {
	defaults := reflect.New(v.Type())
	if d, ok := defaults.Interface().(interface{ Default() }); ok {
		d.Default()
	}
	var parts []string
	for i := range v.NumField() {
		name, field := v.Type().Field(i).Name, v.Field(i)
		switch {
		case name == "Version":
		case name == "ErrorMessage":
			if code := v.FieldByName("ErrorCode"); !field.IsNil() && field.Elem().String() != "" && (!code.IsValid() || !code.IsZero()) {
				r.messages = append(r.messages, field.Elem().String())
			}
		case name == "UnknownTags":
			tags := field.Interface().(kmsg.Tags)
			tags.Each(func(tag uint32, data []byte) { parts = append(parts, fmt.Sprintf("tag%d:%x", tag, data)) })
		case name == "ProducerID" && !hasError(v):
			parts = append(parts, name+":"+r.value(name, field)) // though its default, 0 is an id like any other
		case name == "RecordBatches":
			parts = append(parts, "Records:"+r.batches(field.Bytes()))
		case !reflect.DeepEqual(field.Interface(), defaults.Elem().Field(i).Interface()):
			parts = append(parts, name+":"+r.value(name, field))
		}
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func hasError(v reflect.Value) bool {
	code := v.FieldByName("ErrorCode")
	return code.IsValid() && !code.IsZero()
}

func (r *renderer) list(field string, v reflect.Value) string {
	if v.IsNil() {
		return "null"
	}
	if data, ok := v.Interface().([]byte); ok {
		return r.bytes(data)
	}
	if numbers, ok := v.Interface().([]int32); ok && (field == "Partitions" || field == "ISR") {
		return fmt.Sprint(slices.Sorted(slices.Values(numbers)))
	}
	items := make([]reflect.Value, v.Len())
	for i := range items {
		items[i] = v.Index(i)
	}
	if elem := v.Type().Elem(); elem.Kind() == reflect.Struct && !slices.Contains(ordered, elem) {
		// Sorting must not hand out aliases, or they would follow the broker's order.
		sortKey := func(item reflect.Value) string {
			scratch := renderer{prefix: r.prefix, ports: r.ports, aliases: maps.Clone(r.aliases)}
			return scratch.value(field, item)
		}
		slices.SortStableFunc(items, func(a, b reflect.Value) int { return strings.Compare(sortKey(a), sortKey(b)) })
	}
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = r.value(field, item)
	}
	return "[" + strings.Join(parts, " ") + "]"
}

func (r *renderer) bytes(data []byte) string {
	const longest = 64
	switch {
	case data == nil:
		return "null"
	case len(data) > longest:
		return fmt.Sprintf("<%d bytes %.4x>", len(data), sha256.Sum256(data))
	}
	return strconv.Quote(string(data))
}

func (r *renderer) text(field, s string) string {
	switch {
	case s == "":
	case field == "MemberID" || field == "LeaderID":
		return r.aliasOf("member", s)
	case field == "ClusterID" || field == "Dir" || field == "Documentation":
		return "<" + field + ">"
	case len(s) > 300:
		return r.bytes([]byte(s))
	}
	return strconv.Quote(s)
}

func (r *renderer) number(field string, n int64) string {
	switch {
	case strings.HasSuffix(field, "ErrorCode"):
		return errorName(int16(n))
	case field == "Port" && slices.Contains(r.ports, strconv.FormatInt(n, 10)):
		return fmt.Sprintf("<port of %d>", 1+slices.Index(r.ports, strconv.FormatInt(n, 10)))
	case field == "ProducerID" && n >= 0:
		return r.aliasOf("producer", producerKey(n))
	case field == "SessionID" && n != 0:
		return r.aliasOf("session", n)
	case (field == "TotalBytes" || field == "UsableBytes") && n > 0:
		return "<bytes>"
	case n >= started && n <= time.Now().UnixMilli():
		return "<now>"
	case n >= t0-time.Hour.Milliseconds() && n < t0+time.Hour.Milliseconds():
		return fmt.Sprintf("t0%+d", n-t0)
	}
	return strconv.FormatInt(n, 10)
}

// producerKey keeps a producer id's alias apart from that of a session with the same number.
func producerKey(id int64) string { return fmt.Sprint("producer ", id) }

func errorName(code int16) string {
	if code == 0 {
		return "NONE"
	}
	if err := kerr.TypedErrorForCode(code); err.Code == code {
		return err.Message
	}
	return fmt.Sprintf("error %d", code)
}
