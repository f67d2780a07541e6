package broker

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxLeaveWait bounds the attempt to remove members. Their sessions end in any case.
const maxLeaveWait = 2 * time.Second

// clientIDPrefix begins the client id of this broker's members, in every run.
func (m *groupMember) clientIDPrefix() string {
	return fmt.Sprintf("%s-consume-%d-", ClientID, m.broker.cfg.ID)
}

// removeEarlierRuns removes the members that died with an earlier run of this broker, so that the group
// need not wait for their sessions.
func (m *groupMember) removeEarlierRuns() {
	if m.broker.node.Ready(m.ctx) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, maxLeaveWait)
	defer cancel()
	var dead []string
	_ = m.router.retry(ctx, func() (again bool, err error) { // the join reports what matters
		resp, err := m.router.requestGroupCoordinator(ctx, m.Group, &kmsg.DescribeGroupsRequest{Groups: []string{m.Group}})
		if err != nil {
			return isTransient(err), err
		}
		group := resp.(*kmsg.DescribeGroupsResponse).Groups[0]
		for _, member := range group.Members {
			if run, ours := strings.CutPrefix(member.ClientID, m.clientIDPrefix()); ours && run != m.broker.consumers.runID {
				dead = append(dead, member.MemberID)
			}
		}
		err = kerr.ErrorForCode(group.ErrorCode)
		return isTransient(err), err
	})
	if len(dead) > 0 {
		m.leave(dead...)
	}
}

// leave removes members from the group.
func (m *groupMember) leave(memberIDs ...string) {
	ctx, cancel := context.WithTimeout(m.broker.ctx, maxLeaveWait)
	defer cancel()
	err := m.router.retry(ctx, func() (again bool, err error) {
		req := &kmsg.LeaveGroupRequest{Group: m.Group}
		for _, id := range memberIDs {
			req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: id})
		}
		resp, err := m.router.requestGroupCoordinator(ctx, m.Group, req)
		if err == nil {
			err = kerr.ErrorForCode(resp.(*kmsg.LeaveGroupResponse).ErrorCode)
		}
		return isTransient(err), err
	})
	if err != nil {
		m.logger.Info("a consumer could not leave its group, which will wait for its session to end", "error", err)
	}
}
