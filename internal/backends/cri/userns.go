package cri

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/sys/poddir"
)

func hasOwnUsers(pod *v1.Pod) bool { return pod.Spec.HostUsers != nil && !*pod.Spec.HostUsers }

// userNamespace returns a pod's user namespace, and reserves IDs for it if it is the pod's own.
func (b *Backend) userNamespace(pod *v1.Pod) (*runtimeapi.UserNamespace, error) {
	if !hasOwnUsers(pod) {
		return &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_NODE}, nil
	}
	ids, err := b.dirs.ReserveIDs(pod.UID)
	if err != nil {
		return nil, fmt.Errorf("choosing the pod's user IDs: %w", err)
	}
	return &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_POD, Uids: idMappings(ids.UIDs), Gids: idMappings(ids.GIDs)}, nil
}

func idMappings(mappings []poddir.IDMapping) (converted []*runtimeapi.IDMapping) {
	for _, m := range mappings {
		converted = append(converted, &runtimeapi.IDMapping{HostId: m.HostID, ContainerId: m.ContainerID, Length: m.Length})
	}
	return converted
}
