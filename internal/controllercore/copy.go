package controllercore

import "slices"

// Roots returns the subtrees that hold all of a cluster's keys, except [ClusterIDKey].
func Roots() []string {
	return []string{"/brokers", "/config", "/state", AdminDir, ControllerKey, ControllerEpochKey, ProducerIDKey}
}

// CopiedDirs returns the keys whose children a copy of a cluster takes. It also takes
// [CopiedKeys]. A store cannot simply be walked, since it need not list a key that was
// never put, whatever lies below it.
func CopiedDirs() []string { return append(LoadedDirs(), brokerEpochDir, brokerFormatsDir) }

// CopiedKeys returns the rest of a cluster's durable keys, given the children of the [CopiedDirs].
func CopiedKeys(keys map[string][]byte) []string {
	return append(slices.Concat(LoadedKeys(keys), unwatchedQuotaMirrors(keys)), ControllerEpochKey, TermKey, ProducerIDKey, FormatKey, LastRegistrationKey)
}
