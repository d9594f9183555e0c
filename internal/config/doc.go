// Package config reads a cluster node's settings: the kubelet's flags, and its
// KubeletConfiguration files.
//
// The types here are the one list of those settings. The reader, the flags and
// the tables in docs/node/configuration.md all follow from their tags:
//
//	json      the field's name in a file; without it the setting is only a flag
//	flag      the flag that overrides it
//	help      what it does
//	default   the kubelet's default, written as for a flag
//	unset     what keelet uses in place of that; /configz still shows the kubelet's
//	zero      "kept" if a zero in a file is a value; otherwise it means the default
//	path      "file" if a relative path in the main file starts at its directory
//	repeat    "replaces" if only the last use of a list's flag counts
//	own       set if the kubelet lacks the field, so /configz has it only when it is given
//	secret    what to want in an error, which must not show the value
//	why       the reason why a setting has no effect
//	quiet     a value of such a setting that gets no warning, besides zero and the default
//
// Upstream's own type is not used: it would link a metrics and a tracing stack.
//
// It may import the packages whose options it fills in, but none of app.
package config
