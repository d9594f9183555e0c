package podspec

// Source names where a pod comes from. It is stored with each pod and sandbox, so that
// only the source that asked for a pod can end it.
type Source string

// The sources.
const (
	// SourceAPI pods are bound to the node in the API server. Mirror pods are not among them.
	SourceAPI Source = "api"
	// SourceFile pods come from staticPodPath.
	SourceFile Source = "file"
	// SourceURL pods come from staticPodURL, and are static pods too.
	SourceURL Source = "http"
	// SourceRun pods come from the manifests given to `keelet run`.
	SourceRun Source = "run"
)

// The kubelet's annotations that give a pod's source, and when the agent first saw the pod there.
const (
	SourceAnnotation = "kubernetes.io/config.source"
	SeenAnnotation   = "kubernetes.io/config.seen"
)

// IsStatic reports whether the source's pods are static: the API server has only their mirrors.
func (s Source) IsStatic() bool { return s == SourceFile || s == SourceURL }
