package config

import (
	"strings"
	"testing"
)

func TestGatesFollowTheirStageAndWhatTheyNeed(t *testing.T) {
	for _, c := range []struct {
		given FeatureGates
		gate  Gate
		want  bool
	}{
		{nil, EnvFiles, true},
		{nil, QOSReserved, false},
		{FeatureGates{EnvFiles: false}, EnvFiles, false},
		{FeatureGates{allBeta: false}, EnvFiles, false},
		{FeatureGates{allBeta: false, EnvFiles: true}, EnvFiles, true},
		{FeatureGates{allBeta: false}, ClusterTrustBundleProjection, true},
		{FeatureGates{allAlpha: true}, QOSReserved, true},
		{FeatureGates{ContainerRestartRules: false}, RestartAllContainers, false},
	} {
		if got := c.given.Enabled(c.gate); got != c.want {
			t.Errorf("with %v, %s is %t", c.given, c.gate, got)
		}
	}
}

func TestGatesGetAClearMessage(t *testing.T) {
	for layers, want := range map[string]string{
		"featureGates: {ImageVolume: true, ContainerStopSignals: true, CRIListStreaming: false, ContainerCheckpoint: false}": "",
		"featureGates: {EnvFile: false}":                                              `etc/k.yaml: featureGates: "EnvFile" is no gate of the node agent, and has no effect; did you mean EnvFiles?`,
		" | --feature-gates=CRIListStreaming=true":                                    "--feature-gates: CRIListStreaming has no effect: keelet does not support this gate, which is off by default",
		" | --feature-gates=H2CContainerProbe=false":                                  "--feature-gates: H2CContainerProbe=false has no effect: keelet always has this feature",
		" | --feature-gates=EnvFiles=maybe":                                           `error: --feature-gates["EnvFiles"]: want true or false, not "maybe"`,
		" | --feature-gates=UserNamespacesSupport=false":                              "error: --feature-gates: UserNamespacesSupport is locked to true",
		"serverTLSBootstrap: true | --feature-gates=AllBeta=false":                    "error: etc/k.yaml: serverTLSBootstrap: needs the feature gate RotateKubeletServerCertificate, which is off",
		"shutdownGracePeriod: 9s\nfeatureGates: {GracefulNodeShutdown: false}":        "error: etc/k.yaml: shutdownGracePeriod: needs the feature gate GracefulNodeShutdown, which is off",
		" | --feature-gates=PodLevelResources=false," + string(PodLevelResize) + "=1": "error: --feature-gates: InPlacePodLevelResourcesVerticalScaling needs PodLevelResources, which is off",
	} {
		_, warnings, err := loadLayers(t, layers)
		got := strings.Join(warnings, "\n")
		if err != nil {
			got = "error: " + err.Error()
		}
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", layers, got, want)
		}
	}
}

func TestImagesNeedNoCredentialsWhileTheirGateIsOff(t *testing.T) {
	c, _, err := loadLayers(t, "featureGates: {KubeletEnsureSecretPulledImages: false}")
	if err != nil || c.PullVerification != "NeverVerify" {
		t.Errorf("got %+v, %v", c, err)
	}
}
