// Package agent connects sources, the ledger, workers and PLEGs into a node agent. It
// decides nothing: every input goes to the ledger, and the ledger's orders are carried out.
//
// It is also the top of the group of shells around the pure core: the packages below it own the
// goroutines, clocks and files, and make the calls that the core asks for. They may import
// core, manifest, base and the backend contract. They know neither the API server nor CRI.
package agent
