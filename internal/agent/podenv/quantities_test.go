package podenv_test

import "testing"

func TestVastLimitsInVariablesDoNotWrapAround(t *testing.T) {
	inWorld(t, func(w *world) {
		equal(w, w.variables(`enableServiceLinks: false, containers: [{name: c, resources: {limits: {cpu: 10P, memory: 10E}}, env: [
			{name: MILLI, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}},
			{name: BYTES, valueFrom: {resourceFieldRef: {resource: limits.memory}}},
			{name: EXBI, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Ei}}}]}]`),
			map[string]string{"MILLI": "9223372036854775807", "BYTES": "9223372036854775807", "EXBI": "8"})
	})
}
