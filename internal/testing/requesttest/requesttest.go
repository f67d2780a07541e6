// Package requesttest makes Kafka requests of every kind, for tests.
package requesttest

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Filled returns a request in which every list has n elements and every string is text.
// Its other fields have their defaults.
func Filled(key, version int16, n int, text string) kmsg.Request {
	req := kmsg.RequestForKey(key)
	fill(reflect.ValueOf(req).Elem(), n, text)
	req.SetVersion(version)
	return req
}

func fill(v reflect.Value, n int, text string) {
	switch v.Kind() {
	case reflect.Struct:
		if d, ok := v.Addr().Interface().(interface{ Default() }); ok {
			d.Default()
		}
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fill(v.Field(i), n, text)
			}
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			fill(v.Index(i), n, text)
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), n, text)
	case reflect.String:
		v.SetString(text)
	}
}
