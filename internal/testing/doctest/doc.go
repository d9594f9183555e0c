// Package doctest checks that the links in the repository's Markdown files resolve. It
// has only tests.
package doctest
