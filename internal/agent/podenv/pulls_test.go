package podenv_test

import (
	"sync"
	"testing"
	"time"
)

func TestPolicyAlwaysIsNotAnsweredByAnOlderPull(t *testing.T) {
	for policy, pulls := range map[string]int{"Always": 2, "IfNotPresent": 1} {
		inWorld(t, func(w *world) {
			w.runtime.pull = slowPull
			var all sync.WaitGroup
			for range 10 {
				p := w.open(w.pod("containers: [{name: app, image: registry.test/x, imagePullPolicy: " + policy + "}]"))
				all.Go(func() {
					_, err := p.PullImage(w.Context(), "registry.test/x")
					equal(w, err, nil)
				})
				time.Sleep(time.Second)
			}
			all.Wait()
			equal(w, len(w.runtime.pulls), pulls)
		})
	}
}
