// Package runnet is the network of one `keelet run`, and the process that holds it.
//
// The holder is this program started again, in a session of its own, so a program must call
// [Main] before anything else. It outlives the agent, and has:
//
//   - the run's network namespace, in which each pod has a veth and a route to its address;
//   - the uplink from there to the host's network;
//   - the Services' nftables rules, and the DNS server, which forwards what is not a Service's name;
//   - the proxies of host ports, for pods and Services;
//   - without root, the user and mount namespaces, which the agent joins by [Enter].
//
// The holder itself stays on the host's network, and one of its threads makes the sockets
// that it needs in the run's. All that it sets up belongs to its namespace, its descriptors or
// its children, so the kernel undoes it however the holder ends, and nothing is on disk to repair.
package runnet
