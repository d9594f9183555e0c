package manifest

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/keelet/keelet/internal/base/yaml"
)

// Blank reports whether content is nothing but white space.
func Blank(content []byte) bool {
	text, err := yaml.DecodeText(content)
	return err == nil && strings.TrimSpace(text) == ""
}

var typeField = regexp.MustCompile(`(?m)(^|[{,])\s*["']?(apiVersion|kind)["']?\s*:`)

// Resembles reports whether content seems meant as a manifest, valid or not.
func Resembles(content []byte) bool {
	// This is asked of growing logs, and is far quicker than the pattern.
	narrow, wide := namesTypeField(content, ""), namesTypeField(content, "\x00")
	if !narrow && !wide {
		return false
	}
	if text, err := yaml.DecodeText(content); err == nil {
		return typeField.MatchString(text)
	}
	// A manifest in an encoding that cannot be read must be reported. To ignore it would stop its pods.
	if wide {
		return typeField.Match(bytes.ReplaceAll(content, []byte{0}, nil))
	}
	return !bytes.Contains(content, []byte{0}) && typeField.Match(content)
}

// namesTypeField reports whether content has "kind" or "apiVersion" with a gap between the letters.
func namesTypeField(content []byte, gap string) bool {
	has := func(word string) bool {
		return bytes.Contains(content, []byte(strings.Join(strings.Split(word, ""), gap)))
	}
	return has("kind") || has("apiVersion")
}
