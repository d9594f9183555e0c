// Package placement chooses a pod's devices, exclusive CPUs and NUMA memory. It does the work of
// the kubelet's device, CPU, memory and topology managers, as one function with no state:
// [Placer.Place] goes from the machine, the plugins' devices and the grants that other pods hold
// to a [Grant] for the whole pod. The ledger keeps the grants.
//
// The containers are placed in start order. For each one, or once for the pod:
//
//  1. Each resource names the sets of NUMA nodes on which it would fit. A set is preferred if
//     no smaller one could fit it on an empty machine.
//  2. The sets are intersected, and the [Alignment] says whether the best result will do (align.go).
//  3. Devices, CPUs and memory are taken from those nodes first (devices.go, cpus.go, memory.go).
//
// What an init container had is used again by the containers after it. So a pod never holds more
// than its effective request, which is what the scheduler has counted.
//
// The choices are the kubelet's wherever that is deterministic and keeps this rule, because
// operators tune their workloads to them. So a pod is first placed as the kubelet would place it,
// and placed again with more care only if that fails or breaks a rule (place.go).
package placement
