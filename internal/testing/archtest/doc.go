// Package archtest holds the architecture: who may import whom, and that the core is
// pure. It has only tests.
package archtest
