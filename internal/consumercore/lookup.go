package consumercore

// Standing returns a member's epoch, and whether it uses the classic protocol.
func (g *Group) Standing(memberID string) (epoch int32, classic bool, err error) {
	m := g.members[memberID]
	if m == nil {
		return 0, false, ErrUnknownMember
	}
	return m.assignment.epoch, m.subscription.classic != nil, nil
}

// Identify returns the id of the member that a request to remove one names. For a static member
// the instance id is enough.
func (g *Group) Identify(memberID, instanceID string) (string, error) {
	if holder := g.staticMembers[instanceID]; holder != nil && memberID == "" {
		return holder.id, nil
	}
	m, err := g.find(memberID, instanceID)
	if err != nil {
		return "", err
	}
	return m.id, nil
}
