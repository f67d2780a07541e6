package log

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
)

// Kafka deletes whole segments, and keeps each partition's start offset apart from them, in one
// file beside the partitions' directories:
//
//	0                        the version
//	1                        the number of lines that follow
//	orders 3 1200            topic, partition, start offset
const kafkaStartsName = "log-start-offset-checkpoint"

// readKafkaStart returns the start offset that Kafka has recorded for the directory, or zero.
func (d directory) readKafkaStart() (int64, error) {
	name := filepath.Join(d.Path, "..", kafkaStartsName)
	text, err := d.ReadOptional(name)
	if err != nil || len(text) == 0 {
		return 0, err
	}
	path, err := filepath.Abs(d.Path)
	if err != nil {
		return 0, err
	}
	start, err := parseKafkaStart(string(text), filepath.Base(path))
	if err != nil {
		return 0, fmt.Errorf("%s says where the log starts, and cannot be read: %w: correct it, or remove it to start at the first segment: %w", name, err, fs.ErrInvalid)
	}
	return start, nil
}

// parseKafkaStart returns the offset for the partition whose directory has that name, or zero.
func parseKafkaStart(text, dirName string) (start int64, err error) {
	var header []string
	entries, number := 0, 0
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		number++
		fields := strings.Fields(line)
		switch {
		case len(fields) == 0:
			continue
		case len(header) < 2:
			header = append(header, strings.Join(fields, " "))
			if header[0] != "0" {
				return 0, fmt.Errorf("line %d is %.40q, where version 0 is expected", number, header[0])
			}
			continue
		}
		name, offset, ok := parseKafkaStartEntry(fields)
		if !ok {
			return 0, fmt.Errorf("line %d is %.80q, where a topic, a partition and an offset are expected", number, strings.TrimSpace(line))
		}
		entries++
		if name == dirName {
			start = offset
		}
	}
	if len(header) < 2 || header[1] != strconv.Itoa(entries) {
		return 0, fmt.Errorf("it has %d entries, and its second line does not say so", entries)
	}
	return start, nil
}

func parseKafkaStartEntry(fields []string) (dirName string, offset int64, ok bool) {
	if len(fields) != 3 {
		return "", 0, false
	}
	partition, partitionErr := strconv.ParseUint(fields[1], 10, 31)
	start, startErr := strconv.ParseUint(fields[2], 10, 63)
	return fmt.Sprintf("%s-%d", fields[0], partition), int64(start), partitionErr == nil && startErr == nil
}

// adoptKafkaStart moves the start of a log that has no checkpoint of ours to where Kafka had it, but
// not past the end. The checkpoint has it from then on.
func (ld *loader) adoptKafkaStart() error {
	if ld.found {
		return nil
	}
	start, err := ld.dir.readKafkaStart()
	switch {
	case ld.size == 0 && !ld.log.readOnly && (err != nil || start > ld.start):
		// The file is about an earlier log of this name. This one's checkpoint must be synced, or after
		// a power failure the file would hide its records.
		return ld.prepareToModify()
	case ld.size == 0:
		return nil
	case err != nil:
		return err
	}
	ld.start = max(ld.start, min(start, ld.active().Next))
	ld.point.Start = ld.start
	ld.log.checkpoint.adopt(ld.point)
	return nil
}

// readKafkaStart is for a repair, which writes the log's first checkpoint before any load.
func (r *repairer) readKafkaStart() (err error) {
	if !r.found {
		r.kafkaStart, err = r.dir.readKafkaStart()
	}
	return err
}
