// Package drivers carries out the actions of package volumes on this host. It calls CSI and Flex drivers,
// and is itself the driver of NFS, iSCSI, Fibre Channel and local volumes.
//
// Every path and file is the kubelet's, and those files are the only record of what is mounted.
// So either agent can undo what the other has done, even after a crash. Nothing here removes a
// directory that is not empty, or one that is mounted.
//
// It is a group of its own, and holds no policy. It may import core, sys, base and the backend contract.
package drivers
