// Package release tests what keelet promises to programs that import it: the documented
// packages stay compatible with the last release, and the modules can be fetched.
//
// The file commit names that release. The tests need no lab and no git history.
package release
