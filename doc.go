// Package keelet makes a Kubernetes node out of anything that can start and stop
// a container.
//
// You write a [backend.Backend]. keelet registers the Node, watches its pods and
// gives them the kubelet's semantics: init containers and sidecars, restarts with
// back-off, probes, hooks, graceful deletion, env, ConfigMap, Secret and token
// volumes, status, events, and the API behind kubectl logs and exec.
//
//	err := keelet.New(keelet.Config{Name: "edge-1", API: restConfig, Backend: mine}).Run(ctx)
//
// A node has no global state, handles no signal and needs no root, so a program
// can run many. The packages beside this one:
//
//   - [github.com/keelet/keelet/backend] is the contract.
//   - [github.com/keelet/keelet/backend/backendtest] checks a backend against it.
//   - [github.com/keelet/keelet/standalone] runs manifests on a backend, with no cluster.
//   - [github.com/keelet/keelet/provider] runs a virtual-kubelet provider instead.
package keelet
