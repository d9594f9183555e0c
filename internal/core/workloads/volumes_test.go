package workloads_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestWhichVolumeAClaimBindsTo(t *testing.T) {
	volume := func(name, size, spec string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s, labels: {is: %[1]s}},
			spec: {hostPath: {path: /%[1]s}, capacity: {storage: %s}, accessModes: [ReadWriteOnce], %s}}`, name, size, spec)
	}
	volumes := []string{
		volume("large", "9Gi", ""), volume("small", "1Gi", ""), volume("manual", "1Gi", "storageClassName: manual"),
		volume("reserved", "1Mi", "claimRef: {namespace: default, name: data-db-0}"),
	}
	data := types.NamespacedName{Namespace: "default", Name: "data"}
	for _, c := range []struct {
		spec, earlier string
		isDirectory   bool
		want, warning string
	}{
		{want: "small"},
		{spec: "resources: {requests: {storage: 2Gi}}", want: "large"},
		{spec: "resources: {requests: {storage: 1Ti}}"},
		{spec: "storageClassName: manual", want: "manual"},
		{spec: "storageClassName: fast"},
		{spec: "accessModes: [ReadWriteMany]"},
		{spec: "volumeMode: Block"},
		{spec: "selector: {matchLabels: {is: large}}", want: "large"},
		{spec: "volumeName: manual", earlier: "small", want: "manual"},
		{spec: "volumeName: reserved"},
		{earlier: "large", want: "large"},
		{isDirectory: true, warning: "has a directory from before"},
		{spec: "storageClassName: fast", earlier: "removed", warning: "its volume removed is no longer there"},
	} {
		claim := `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {` + c.spec + `}}`
		bindings, problems := setOf(t, append([]string{claim, set}, volumes...)...).
			Bind(map[types.NamespacedName]string{data: c.earlier}, map[types.NamespacedName]bool{data: c.isDirectory})
		got := ""
		if bindings[data] != nil {
			got = bindings[data].Name
		}
		said := fmt.Sprint(problems)
		if got != c.want || !strings.Contains(said, c.warning) || c.warning == "" && strings.Contains(said, "warning") {
			t.Errorf("%+v: got %q, %s", c, got, said)
		}
		if bound := bindings[types.NamespacedName{Namespace: "default", Name: "data-db-0"}]; bound == nil || bound.Name != "reserved" {
			t.Errorf("%+v: the StatefulSet's claim has %v", c, bound)
		}
	}
}

// A StatefulSet that is scaled down, or capped by --replicas, still has the data of its other claims.
func TestAVolumeIsKeptForAClaimThatIsAbsent(t *testing.T) {
	const volume = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {hostPath: {path: /d}, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce]}}`
	earlier := map[types.NamespacedName]string{{Namespace: "default", Name: "data-db-1"}: "disk"}
	for spec, binds := range map[string]bool{"": false, "volumeName: disk": true} {
		bindings, problems := setOf(t, volume, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: other}, spec: {`+spec+`}}`).Bind(earlier, nil)
		if said := strings.Contains(fmt.Sprint(problems), "has the data of claim default/data-db-1"); (len(bindings) == 1) != binds || said == binds {
			t.Errorf("with %q: %d bindings, %v", spec, len(bindings), problems)
		}
	}
}
