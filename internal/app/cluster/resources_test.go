package cluster

import "testing"

func TestPodsHaveAWeightWithNothingEnforced(t *testing.T) {
	n, err := openNode(t, t.TempDir(), "--kube-reserved=cpu=1,memory=1Gi", "--enforce-node-allocatable=none")
	if err != nil {
		t.Fatal(err)
	}
	if limits := n.PodLimits(); limits.Cpu().Value() != 4 || limits.Memory().Value() != 4<<30 || n.UnreservedMemory() != 3<<30 {
		t.Errorf("the pods get %v, with %d bytes not reserved", limits, n.UnreservedMemory())
	}
}
