package server

import (
	"math"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// layouts says how the body of each request lies on the wire, in just enough detail to
// step through it. kmsg cannot tell what it would allocate without doing so.
//
//	4       so many bytes of fixed fields
//	s, b    a string, or bytes
//	[ … ]   an array of structures, which end in tags if the version is flexible
//	( … )   an array of plain values
//	x@3-7   x, only in those versions; either end may be left open
var layouts = parseLayouts(map[kmsg.Key]string{
	kmsg.Produce:              "s 6 [ s@-12 16@13- [ 4 b ] ]",
	kmsg.Fetch:                "4@-14 13 8@7- [ s@-12 16@13- [ 16 8@5- 4@9- 4@12- ] ] [@7- s@-12 16@13- ( 4 ) ] s@11-",
	kmsg.ListOffsets:          "4 1@2- [ s [ 12 4@4- ] ] 4@10-",
	kmsg.OffsetForLeaderEpoch: "4@3- [ s [ 12 ] ]",
	kmsg.DeleteRecords:        "[ s [ 12 ] ] 4",
	kmsg.InitProducerID:       "s 4 10@3-",

	kmsg.ApiVersions:      "s@3- s@3- s@5- 4@5-",
	kmsg.SASLHandshake:    "s",
	kmsg.SASLAuthenticate: "b",
	kmsg.Metadata:         "[ 16@10- s ] 1@4- 1@8-10 1@8-",
	kmsg.DescribeCluster:  "1 1@1- 1@2-",
	kmsg.DescribeLogDirs:  "[ s ( 4 ) ]",

	kmsg.CreateTopics:               "[ s 6 [ 4 ( 4 ) ] [ s s ] ] 5",
	kmsg.DeleteTopics:               "(@-5 s ) [@6- s 16 ] 4",
	kmsg.CreatePartitions:           "[ s 4 [ ( 4 ) ] ] 5",
	kmsg.ElectLeaders:               "1@1- [ s ( 4 ) ] 4",
	kmsg.AlterPartitionAssignments:  "4 1@1- [ s [ 4 ( 4 ) ] ]",
	kmsg.ListPartitionReassignments: "4 [ s ( 4 ) ]",
	kmsg.DescribeConfigs:            "[ 1 s ( s ) ] 1 1@3-",
	kmsg.AlterConfigs:               "[ 1 s [ s s ] ] 1",
	kmsg.IncrementalAlterConfigs:    "[ 1 s [ s 1 s ] ] 1",
	kmsg.DescribeACLs:               "1 s 1 s s 2",
	kmsg.CreateACLs:                 "[ 1 s 1 s s 2 ]",
	kmsg.DeleteACLs:                 "[ 1 s 1 s s 2 ]",

	kmsg.DescribeUserSCRAMCredentials: "[ s ]",
	kmsg.AlterUserSCRAMCredentials:    "[ s 1 ] [ s 5 b b ]",

	kmsg.FindCoordinator: "s@-3 1@1- (@4- s )",
	kmsg.JoinGroup:       "s 4 4@1- s s@5- s [ s b ] s@8-",
	kmsg.SyncGroup:       "s 4 s s@3- s@5- s@5- [ s b ]",
	kmsg.Heartbeat:       "s 4 s s@3-",
	kmsg.LeaveGroup:      "s s@-2 [@3- s s s@5- ]",
	kmsg.OffsetCommit:    "s 4 s s@7- 8@-4 [ s@-9 16@10- [ 12 4@6- s ] ]",
	kmsg.OffsetFetch:     "s@-7 [@-7 s ( 4 ) ] [@8- s s@9- 4@9- [ s@-9 16@10- ( 4 ) ] ] 1@7-",
	kmsg.OffsetDelete:    "s [ s [ 4 ] ]",
	kmsg.DescribeGroups:  "( s ) 1@3-",
	kmsg.ListGroups:      "(@4- s ) (@5- s )",
	kmsg.DeleteGroups:    "( s )",
})

type fieldKind int8

const (
	fixedField fieldKind = iota
	stringField
	bytesField
	structsField
	valuesField
)

var fieldKinds = map[string]fieldKind{"s": stringField, "b": bytesField, "[": structsField, "(": valuesField}

type field struct {
	kind     fieldKind
	min, max int16   // the versions that have it
	size     int     // of a fixed field
	element  []field // of an array
}

func parseLayouts(texts map[kmsg.Key]string) map[int16][]field {
	parsed := map[int16][]field{}
	for key, text := range texts {
		parsed[key.Int16()], _ = parseFields(strings.Fields(text))
	}
	return parsed
}

// parseFields reads up to a closing bracket, and returns the words after it.
func parseFields(words []string) (fields []field, rest []string) {
	number := func(text string, otherwise int) int {
		if n, err := strconv.Atoi(text); err == nil {
			return n
		}
		return otherwise
	}
	for len(words) > 0 {
		word, versions, _ := strings.Cut(words[0], "@")
		if words = words[1:]; word == "]" || word == ")" {
			break
		}
		first, last, _ := strings.Cut(versions, "-")
		f := field{kind: fieldKinds[word], size: number(word, 0), min: int16(number(first, 0)), max: int16(number(last, math.MaxInt16))}
		if f.kind == structsField || f.kind == valuesField {
			f.element, words = parseFields(words)
		}
		fields = append(fields, f)
	}
	return fields, words
}
