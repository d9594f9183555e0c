package ledger_test

import (
	"testing"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
)

func TestAPodThatNeedsAFeatureThatIsOffIsRejected(t *testing.T) {
	const (
		resources = "resources: {requests: {cpu: 1}}"
		rules     = "containers: [{name: app, restartPolicy: Never, restartPolicyRules: [{action: RestartAllContainers}]}]"
	)
	for _, c := range []struct {
		off        ledger.TurnedOff
		spec, want string
	}{
		{ledger.TurnedOff{PodResources: true}, resources, "p rejected PodLevelResourcesNotSupported"},
		{ledger.TurnedOff{PodResources: true}, rules, "p admitted"},
		{ledger.TurnedOff{RestartAll: true}, resources, "p admitted"},
		{ledger.TurnedOff{RestartAll: true}, rules, "p rejected PodFeatureUnsupported"},
	} {
		gated := config(podspec.SourceAPI)
		gated.TurnedOff = c.off
		l, _ := ledger.New(gated, nil)
		l.SetNode(node())
		l.Listed("", nil)
		expect(t, l.Put(podspec.SourceAPI, pod(t, "p", c.spec)), c.want)
	}
}
