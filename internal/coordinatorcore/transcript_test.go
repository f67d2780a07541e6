package coordinatorcore

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

var rewrite = flag.Bool("rewrite", false, "write what happens into the transcripts")

// TestTranscripts runs the stories in testdata. A line "== name" begins one, on
// a new shard. A line "> command" acts, and the lines under it are what follows:
// replies, and records ("journal:"), which commit at once unless the journal is held.
//
// A client has a one-word name, and remembers the member id and generation that
// it was last given. The arguments id= and generation= override those. A commit with
// producer= is part of that producer's transaction, under the guard of its last "verify", if any.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		var told strings.Builder
		for _, want := range strings.Split("\n"+strings.ReplaceAll(string(text), "\r", ""), "\n== ")[1:] {
			name, _, _ := strings.Cut(want, "\n")
			t.Run(name, func(t *testing.T) {
				got := tell(t, want)
				fmt.Fprintf(&told, "== %s\n\n", got)
				if !*rewrite {
					require.Equal(t, strings.TrimSpace(want), got)
				}
			})
		}
		if *rewrite && !t.Failed() {
			require.NoError(t, os.WriteFile(file, []byte(strings.TrimSpace(told.String())+"\n"), 0o600))
		}
	}
}

type story struct {
	*rig
	t       *testing.T
	out     []string
	clients map[string]*Membership
	guards  map[int64]Guard
	held    bool
	// The command being run: its bare words, and its key=value arguments.
	words []string
	args  map[string]string
}

func tell(t *testing.T, text string) string {
	st := &story{rig: newRig(Options{}), t: t, clients: map[string]*Membership{}, guards: map[int64]Guard{}}
	st.onAppend = st.printBatch
	for i, line := range strings.Split(text, "\n") {
		if i == 0 || strings.HasPrefix(line, "#") || strings.HasPrefix(line, ">") {
			st.out = append(st.out, line)
		}
		if command, ok := strings.CutPrefix(line, "> "); ok {
			st.play(command)
		}
	}
	return strings.Join(st.out, "\n")
}

func (st *story) play(command string) {
	st.words, st.args = nil, map[string]string{}
	for _, field := range strings.Fields(command) {
		if key, value, ok := strings.Cut(field, "="); ok {
			st.args[key] = value
		} else {
			st.words = append(st.words, field)
		}
	}
	st.run(st.words[0])
	st.settle()
	require.NoError(st.t, st.checkReplay(), command)
}

// pair quietly forms a stable group of a and b, as instances x and y if static.
func (st *story) pair(static bool) {
	out, commands := st.out, []string{"join a", "join b", "join a", "sync b", "sync a a=0 b=1"}
	if static {
		commands[0], commands[1] = "join a instance=x", "join b instance=y"
	}
	for _, command := range commands {
		st.play(command)
	}
	st.out = out
	st.play("describe")
}

func (st *story) settle() {
	for !st.held && st.commitOne() {
		require.NoError(st.t, st.shard.Check())
	}
	require.NoError(st.t, st.shard.Check())
}

func (st *story) run(command string) {
	group := st.arg("group", "g")
	switch command {
	case "options": // takes effect as in a restart
		st.opts.InitialDelay, st.opts.MaxGroupSize = st.duration("initial-delay", "0s"), st.number("max-size", "0")
		st.opts.Retention, st.opts.RetentionCheckInterval = st.duration("retention", "0s"), st.duration("check", "0s")
		require.NoError(st.t, st.failOver(0))
	case "fail-over":
		require.NoError(st.t, st.failOver(st.number("surviving", "0")))
	case "advance":
		d, err := time.ParseDuration(st.words[1])
		require.NoError(st.t, err)
		st.advance(d, st.settle)
	case "journal": // hold, refuse, too-large, fence or work
		st.held = st.words[1] == "hold"
		st.refusal = map[string]error{"refuse": errors.New("too few replicas"), "too-large": record.ErrTooLarge, "fence": shard.ErrFenced}[st.words[1]]
	case "pair":
		st.pair(len(st.words) > 1)
	case "join":
		st.join()
	case "sync":
		st.sync()
	case "heartbeat":
		st.step(func(s *Shard) { st.print(st.words[1], "ok", s.Heartbeat(st.membership())) })
	case "leave":
		who := st.membership()
		st.step(func(s *Shard) { s.Leave(group, []Leaver{{who.MemberID, who.InstanceID}}, st.printEach(st.words[1])) })
	case "commit":
		st.commit()
	case "verify":
		guard, needed := st.shard.BeginVerification(st.producer())
		st.guards[guard.producer.ID] = guard
		st.print("verification needed", strconv.FormatBool(needed), nil)
	case "marker": // commit or abort
		m := shard.Marker{Marker: record.Marker{ProducerID: st.producer().ID, Commit: st.words[1] == "commit"}}
		st.step(func(s *Shard) { s.WriteMarker(m, func(_ struct{}, err error) { st.print("marker", "ok", err) }) })
	case "stable-offsets":
		st.step(func(s *Shard) { s.FetchStableOffsets(group, firstPartitions(st.words[1:]), st.printStableOffsets) })
	case "offsets":
		st.step(func(s *Shard) { s.FetchOffsets(group, nil, st.printOffsets) })
	case "delete-offsets":
		st.step(func(s *Shard) { s.DeleteOffsets(group, firstPartitions(st.words[1:]), st.printEach("deleted")) })
	case "delete":
		st.step(func(s *Shard) { s.DeleteGroup(group, func(_ struct{}, err error) { st.print("deleted", "ok", err) }) })
	case "forget":
		st.step(func(s *Shard) { s.DeleteTopicOffsets(DeletedTopic{st.words[1], st.topicID()}) })
	case "describe":
		d, err := st.shard.Describe(group)
		st.print(group, fmt.Sprintf("%v, generation %d%s", d.State, d.Generation, listMembers(d.Members)), err)
	default:
		st.t.Fatalf("unknown command %q", command)
	}
}

func (st *story) join() {
	name, who := st.words[1], st.membership()
	req := JoinRequest{
		Group: who.Group, MemberID: who.MemberID, InstanceID: who.InstanceID, ClientID: name,
		SessionTimeout: st.duration("session", "10s"), RebalanceTimeout: st.duration("rebalance", "1m"),
		ProtocolType:    st.arg("type", consumerType),
		RequireMemberID: st.number("version", "3") >= 4, CanSkipAssignment: st.number("version", "3") >= 9,
	}
	metadata := subscription(strings.Split(st.arg("topics", "t"), ",")...)
	if version, ok := st.args["labelled"]; ok {
		metadata[1] = version[0] - '0'
	}
	for protocol := range strings.FieldsFuncSeq(st.arg("protocols", "range"), func(r rune) bool { return r == ',' }) {
		req.Protocols = append(req.Protocols, Protocol{protocol, []byte(st.arg("metadata", string(metadata)))})
	}
	st.step(func(s *Shard) {
		s.Join(req, func(r JoinResult, err error) {
			if r.MemberID != "" {
				st.clients[name].MemberID, st.clients[name].Generation = r.MemberID, r.Generation
			}
			text := fmt.Sprintf("is %s in generation %d, %s, led by %s%s", r.MemberID, r.Generation, r.Protocol, r.Leader, listMembers(r.Members))
			if r.SkipAssignment {
				text += ", skip assignment"
			}
			st.print(name, text, err)
		})
	})
}

// sync reads a plan from the arguments that are named after clients.
func (st *story) sync() {
	name := st.words[1]
	req := SyncRequest{Membership: st.membership(), Protocol: st.args["protocol"], Plan: map[string][]byte{}}
	for key, share := range st.args {
		if c := st.clients[key]; c != nil {
			req.Plan[c.MemberID] = []byte(share)
		}
	}
	st.step(func(s *Shard) {
		s.Sync(req, func(r SyncResult, err error) { st.print(name, fmt.Sprintf("gets %q", r.Assignment), err) })
	})
}

// commit gives the same offset to partition 0 of each topic named.
func (st *story) commit() {
	var offsets []Offset
	for _, tp := range firstPartitions(st.words[2:]) {
		o := Offset{TopicPartition: tp, TopicID: st.topicID(), Offset: int64(st.number("at", "1")), LeaderEpoch: 3}
		o.Metadata = strings.Repeat(st.arg("letter", "m"), st.number("metadata", "0"))
		if d := st.duration("expires", "0s"); d > 0 {
			o.Expires = st.now.Add(d)
		}
		offsets = append(offsets, o)
	}
	if _, transactional := st.args["producer"]; !transactional {
		st.step(func(s *Shard) { s.Commit(st.membership(), offsets, st.printEach(st.words[1])) })
		return
	}
	guard, verified := st.guards[st.producer().ID]
	if !verified {
		guard, _ = st.shard.BeginVerification(st.producer())
	}
	delete(st.guards, st.producer().ID)
	st.step(func(s *Shard) { s.CommitInTransaction(guard, st.membership(), offsets, st.printEach(st.words[1])) })
}

func (st *story) producer() shard.Producer {
	return shard.Producer{ID: int64(st.number("producer", "")), Epoch: int16(st.number("epoch", "0"))}
}

func firstPartitions(topics []string) []brokerkit.TopicPartition {
	var partitions []brokerkit.TopicPartition
	for _, topic := range topics {
		partitions = append(partitions, brokerkit.TopicPartition{Topic: topic})
	}
	return partitions
}

func (st *story) membership() Membership {
	name := st.words[1]
	if st.clients[name] == nil {
		st.clients[name] = &Membership{Group: st.arg("group", "g"), InstanceID: st.args["instance"], Generation: NoGeneration}
	}
	who := *st.clients[name]
	who.MemberID = st.arg("id", who.MemberID)
	who.Generation = int32(st.number("generation", strconv.Itoa(int(who.Generation))))
	return who
}

func (st *story) topicID() brokerkit.TopicID {
	return brokerkit.TopicID{byte(st.number("topic-id", "0"))}
}

func (st *story) arg(key, otherwise string) string {
	if value, ok := st.args[key]; ok {
		return value
	}
	return otherwise
}

func (st *story) number(key, otherwise string) int {
	n, err := strconv.Atoi(st.arg(key, otherwise))
	require.NoError(st.t, err)
	return n
}

func (st *story) duration(key, otherwise string) time.Duration {
	d, err := time.ParseDuration(st.arg(key, otherwise))
	require.NoError(st.t, err)
	return d
}

func (st *story) print(who, text string, err error) {
	st.out = append(st.out, who+": "+textOr(err, text))
}

func textOr(err error, text string) string {
	if err != nil {
		return "error: " + strings.TrimPrefix(err.Error(), "coordinator: ")
	}
	return text
}

func (st *story) printEach(who string) func([]error, error) {
	return func(errs []error, err error) {
		var texts []string
		for _, err := range errs {
			texts = append(texts, textOr(err, "ok"))
		}
		st.print(who, strings.Join(texts, "; "), err)
	}
}

func (st *story) printOffsets(offsets []Offset, err error) {
	var texts []string
	for _, o := range offsets {
		texts = append(texts, fmt.Sprintf("%v at %d", o.TopicPartition, o.Offset))
	}
	st.print("offsets", cmp.Or(strings.Join(texts, ", "), "none"), err)
}

func (st *story) printStableOffsets(found StableOffsets, err error) {
	st.printOffsets(found.Offsets, err)
	st.print("unstable", fmt.Sprint(found.Unstable), err)
}

func (st *story) printBatch(b shard.Batch) {
	if m := b.Marker; m != nil {
		st.print("journal", fmt.Sprintf("producer %d %s", m.ProducerID, map[bool]string{true: "commits", false: "aborts"}[m.Commit]), nil)
	}
	for _, rec := range b.Records {
		group, c, err := decode(rec)
		require.NoError(st.t, err)
		text := "deleted"
		switch c.kind {
		case putOffset:
			text = fmt.Sprintf("%v at %d", c.offset.TopicPartition, c.offset.Offset)
		case deleteOffset:
			text = fmt.Sprintf("%v deleted", c.offset.TopicPartition)
		case putGroup:
			var members []Member
			for _, m := range c.snapshot.members {
				members = append(members, m.Member)
			}
			text = fmt.Sprintf("generation %d%s", c.snapshot.generation, listMembers(members))
		}
		if b.Producer != nil {
			text += fmt.Sprintf(", for producer %d", b.Producer.ID)
		}
		st.print("journal", group+" "+text, nil)
	}
}

func listMembers(members []Member) string {
	if len(members) == 0 {
		return ""
	}
	var texts []string
	for _, m := range members {
		texts = append(texts, strings.TrimSuffix(m.ID+"="+string(m.Assignment), "="))
	}
	return ", members [" + strings.Join(texts, " ") + "]"
}
