// Package backends groups the implementations of the backend contract that only keelet's own
// commands and tests use. The public ones, backend/host and backend/hollow, follow the same rules.
//
// A backend carries out calls and holds no policy. Work on this host that another backend
// could need belongs in sys. It may import base, the contract and sys.
package backends
