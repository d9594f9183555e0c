// Package sys groups the code that works on this host: cgroups, mounts, a pod's files and
// logs, process supervision, systemd, sysctls and the machine's facts.
//
// A package here does what it is asked and holds no policy, so that every backend can
// share it. It may import base and the backend contract.
package sys
