package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDescribeGroupsInEachState(t *testing.T) {
	compare(t, kmsg.DescribeGroups, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("descriptions")
		ask(s, "alone", &kmsg.DescribeGroupsRequest{Groups: []string{g.name}})
		ask(s, "with authorized operations", &kmsg.DescribeGroupsRequest{Groups: []string{g.name}, IncludeAuthorizedOperations: true})
		ask(s, "twice, with another", &kmsg.DescribeGroupsRequest{Groups: []string{g.name, s.groupName("other"), g.name}})
		ask(s, "no groups", &kmsg.DescribeGroupsRequest{})
	}))
}

func TestListGroupsInEachState(t *testing.T) {
	compare(t, kmsg.ListGroups, func(s *session) {
		s.awaitAllGroups()
		eachState(func(_ *session, fresh func(string) *group) { fresh("listed") })(s)
		s.scene = ""
		for _, filter := range []struct{ states, types []string }{
			{},
			{states: []string{"Stable"}},
			{states: []string{"empty", " PREPARINGREBALANCE "}},
			{states: []string{"Dead", "no such state"}},
			{types: []string{"classic"}},
			{types: []string{"CLASSIC", "share"}, states: []string{"CompletingRebalance"}},
			{types: []string{"consumer"}},
			{types: []string{"no such type"}},
		} {
			resp := call(s, &kmsg.ListGroupsRequest{StatesFilter: filter.states, TypesFilter: filter.types})
			resp.Groups = onlyOwn(s, resp.Groups, func(g kmsg.ListGroupsResponseGroup) string { return g.Group })
			s.record(fmt.Sprintf("%q", filter), resp)
		}
	})
}

// awaitAllGroups waits until every partition of the offsets topic is loaded.
func (s *session) awaitAllGroups() {
	s.t.Helper()
	s.offsetsTopic()
	s.await("groups can be listed", func() bool { return call(s.stage(), &kmsg.ListGroupsRequest{}).ErrorCode == 0 })
}

func TestDeleteGroupsInEachState(t *testing.T) {
	compare(t, kmsg.DeleteGroups, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("deletions")
		ask(s, "twice, with another", &kmsg.DeleteGroupsRequest{Groups: []string{g.name, s.groupName("other"), g.name}})
		s.noteGroup("afterwards", g.name)
		ask(s, "again", &kmsg.DeleteGroupsRequest{Groups: []string{g.name}})
		ask(s, "no groups", &kmsg.DeleteGroupsRequest{})
		if len(s.describe(g.name).Members) == 0 {
			rejoinAll(s.newMember(g.name, "the first of its namesake", g.orders))
		}
	}))
}

func TestStreamsGroupsAreNotAdvertised(t *testing.T) {
	compare(t, kmsg.ApiVersions, func(s *session) {
		offered := slices.ContainsFunc(call(s, apiVersions("conformance", "1.0")).ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
			return kmsg.Key(api.ApiKey) == kmsg.StreamsGroupHeartbeat
		})
		s.differs("Streams groups", offered, true, false)
	})
}
