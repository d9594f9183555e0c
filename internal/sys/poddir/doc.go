// Package poddir keeps the files of isolated pods on this host: their volumes, hosts files,
// termination messages, user ID ranges and log directories. It knows no container runtime,
// and leaves it to a backend to mount what it prepares.
//
// Everything is laid out as the kubelet lays it out, so that either agent can take over
// the other's running pods. A [Tree] has this below its root directory:
//
//	pods/UID/volumes/PLUGIN/NAME/                      a volume
//	pods/UID/plugins/PLUGIN/NAME/ready                 says that the volume is set up
//	pods/UID/volume-subpaths/VOLUME/CONTAINER/INDEX    the bind mount of a subPath
//	pods/UID/containers/CONTAINER/ATTEMPT              a termination message
//	pods/UID/etc-hosts
//	pods/UID/userns                                    the pod's user and group IDs
//
// and [Logs] has:
//
//	DIR/NAMESPACE_NAME_UID/CONTAINER/ATTEMPT.log
//	LINKDIR/NAME_NAMESPACE_CONTAINER-ID.log            a link to it, for log shippers
//
// The caller must pass every identity through [CheckNames] first, and must not run two
// changes of the same volume or container at once.
package poddir
