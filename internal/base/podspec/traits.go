package podspec

// Traits are the ways in which a pod differs from one under the kubelet. The zero value has
// no difference. They follow from the pod's [Source], so a record does not store them.
type Traits struct {
	// ShowsSetupErrors puts every error of the volumes and the sandbox in the pod's status.
	// Other pods show only lasting errors, to spare the API server a write for each try.
	ShowsSetupErrors bool
	// HasBackoffLimit fails the pod once it has used up the restarts that an annotation allows.
	// In a cluster the Job controller does that.
	HasBackoffLimit bool
	// KillsAtZeroGrace kills containers at once when the pod is deleted with no grace period.
	// Those of other pods always get a short time to exit.
	KillsAtZeroGrace bool
	// TrustsClaims uses the volume that a claim names, with no check that the two are bound.
	// It is safe only where one user writes the claims, the volumes and the pods.
	TrustsClaims bool
	// ExpectsNoClusterDNS leaves out the warning that the node has no clusterDNS.
	ExpectsNoClusterDNS bool
}

// Traits returns the traits of the source's pods.
func (s Source) Traits() Traits {
	if s != SourceRun {
		return Traits{}
	}
	// `keelet run` has no API server and no controllers, and its user is watching.
	return Traits{ShowsSetupErrors: true, HasBackoffLimit: true, KillsAtZeroGrace: true, TrustsClaims: true, ExpectsNoClusterDNS: true}
}
