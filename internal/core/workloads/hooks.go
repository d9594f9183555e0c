package workloads

import (
	"fmt"
	"slices"
	"strings"
)

// hookKinds are the annotations by which deployment tools create an object only at certain stages.
// Each lists the stages of a first deployment that succeeds, which is what a run stands for.
var hookKinds = []struct {
	annotation, tool string
	install          []string
}{
	{"helm.sh/hook", "a Helm", []string{"pre-install", "post-install", "crd-install"}},
	{"argocd.argoproj.io/hook", "an Argo CD", []string{"presync", "sync", "postsync"}},
	{"werf.io/deploy-on", "a werf", []string{"pre-install", "install", "post-install"}},
	{"kluctl.io/hook", "a Kluctl", []string{"pre-deploy", "post-deploy", "pre-deploy-initial", "post-deploy-initial"}},
}

// neverApplied are the annotations by which "true" keeps a tool from creating an object.
var neverApplied = []string{"kluctl.io/delete", "config.kubernetes.io/local-config"}

// whyNotInstalled says why a deployment tool would not create an object at an install,
// or returns "". A stage that keelet does not know is taken not to be part of an install.
func whyNotInstalled(annotations map[string]string) string {
	for _, kind := range hookKinds {
		stages := annotations[kind.annotation]
		isInstall := func(stage string) bool {
			return slices.Contains(kind.install, strings.ToLower(strings.TrimSpace(stage)))
		}
		if stages != "" && !slices.ContainsFunc(strings.Split(stages, ","), isInstall) {
			return fmt.Sprintf("%s hook for %s, not for an install", kind.tool, stages)
		}
	}
	for _, annotation := range neverApplied {
		if strings.EqualFold(annotations[annotation], "true") {
			return "it is marked " + annotation
		}
	}
	return ""
}
