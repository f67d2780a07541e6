package fetchtag

// Advance is the tag of an empty field in an OffsetCommit request. It has the coordinator keep an
// offset that is higher than the request's.
const Advance = 30070
