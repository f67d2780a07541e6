package record_test

import (
	"fmt"

	"github.com/brokerkit/brokerkit/log/record"
)

// A batch goes from a producer, through a broker, to a consumer.
func Example() {
	sent, err := record.AppendBatch(nil, record.BatchOptions{Codec: record.Zstd},
		record.Record{Key: []byte("oslo"), Value: []byte("4°C")},
		record.Record{Key: []byte("lima"), Value: []byte("22°C")})
	if err != nil {
		panic(err)
	}

	stored, err := record.Validate(sent, record.Rules{MaxBytes: 1 << 20, RequireKeys: true})
	if err != nil {
		panic(err)
	}
	stored.SetBaseOffset(40)

	for rec, err := range stored.Records(0) {
		if err != nil {
			panic(err)
		}
		fmt.Printf("%d %s %s\n", rec.Offset, rec.Key, rec.Value)
	}
	// Output:
	// 40 oslo 4°C
	// 41 lima 22°C
}
