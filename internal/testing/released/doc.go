// Package released checks that this keelet takes over what the last release left on disk.
//
// The release is the commit in test/release/commit. In testdata, records and claims are
// files that its program wrote when it ran manifests and db.yaml. Never edit them: an
// upgraded machine has the same bytes. `make release-fixtures` writes them for a new release.
//
// The claims are opened by the script upgrade.txtar of internal/app/cli.
package released
