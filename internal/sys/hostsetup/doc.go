// Package hostsetup prepares the machine of a cluster node as the kubelet does: its
// sysctls, iptables chains and lock file, and the agent's limit of open files.
//
// Some of this changes the whole machine, so only the node's command uses it.
package hostsetup
