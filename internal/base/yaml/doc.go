// Package yaml reads and writes all of keelet's YAML: manifests, configuration files and
// the output of commands. It reads JSON too, and types values as kubectl does.
//
// The parser is go.yaml.in/yaml/v4, which gives the line of every value. This package adds
// limits on what one file may cost, and error messages that name the likely cause.
package yaml
