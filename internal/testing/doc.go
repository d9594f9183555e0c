// Package testing groups what only tests use: the simulator, the runner of transcripts, the import
// rules, and fakes of the API server and of cgroups.
//
// A package here may import any other. Outside this group only test files may import one.
package testing
