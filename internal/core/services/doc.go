// Package services decides what the Services of `keelet run` mean for its network: which addresses
// lead to which pods, which names resolve, and which ports of the host are open.
//
// It stands in for the decisions of kube-proxy, a cluster's DNS server and a load balancer. A
// [Planner] takes each list of Services from package workloads, and returns a [Plan] for only
// those that have changed.
package services
