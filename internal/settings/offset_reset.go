package settings

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// OffsetReset says where a share group starts in a partition that is new to it. The zero value is the end.
type OffsetReset struct {
	// Earliest is the log's start.
	Earliest bool
	// ByDuration is the first record that is no older than Age.
	ByDuration bool
	Age        time.Duration
}

var offsetReset = kind{String, "earliest, latest, or by_duration: and an ISO 8601 duration such as PT1H or P2DT30M", func(text string) (value, bool) {
	v := value{text: text}
	duration, byDuration := strings.CutPrefix(text, "by_duration:")
	if !byDuration {
		v.reset.Earliest = text == "earliest"
		return v, text == "earliest" || text == "latest"
	}
	age, ok := parseISODuration(duration)
	v.reset = OffsetReset{ByDuration: true, Age: age}
	return v, ok
}}

var isoDuration = regexp.MustCompile(`^\+?P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:[.,](\d{0,9}))?S)?)?$`)

// parseISODuration reads PnDTnHnMn.nS. A duration that is too long to count becomes [Forever].
func parseISODuration(text string) (time.Duration, bool) {
	text = strings.ToUpper(text)
	parts := isoDuration.FindStringSubmatch(text)
	if parts == nil || strings.HasSuffix(text, "P") || strings.HasSuffix(text, "T") {
		return 0, false
	}
	parts[5] = (parts[5] + "000000000")[:9]
	var total int64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second, time.Nanosecond} {
		n, err := strconv.ParseInt("0"+parts[i+1], 10, 64)
		if err != nil {
			return 0, false
		}
		total += min(saturatingProduct(n, int64(unit)), math.MaxInt64-total)
	}
	return time.Duration(total), true
}
