package files

import (
	"path/filepath"
	"regexp"
	"strings"
)

var (
	manifestName = regexp.MustCompile(`(?i)\.(ya?ml|json)$`)
	// The second line is for anything that follows a manifest's extension, as in
	// etcd.yaml.20260101, and the third for file managers' copies.
	leftoverName = regexp.MustCompile(`(?i)~$|^#.*#$|___jb_|^4913$|\.(bak|backup|bk|old|orig|rej|save|sw[a-p]|swx|tmp|temp|part|disabled|dpkg-\w+|rpm\w+|ucf-\w+)$` +
		`|\.(ya?ml|json|manifest)([-_ ][^.]*|\.[^.]*)$` +
		`|(\.(bak|backup|orig)| copy( \d+)?| \((\d+|copy)\))\.(ya?ml|json)$`)
	twoExtensions = regexp.MustCompile(`(?i)\.(manifest|ya?ml|json)\.(ya?ml|json)$`)
)

// HasManifestExtension reports whether a name ends in .yaml, .yml or .json.
func HasManifestExtension(name string) bool { return manifestName.MatchString(name) }

// whyIgnored says why a file in a directory is not read, or "" if it is.
func whyIgnored(name string) string {
	switch {
	case strings.HasPrefix(name, "."):
		return "a hidden file"
	case leftoverName.MatchString(name) && !twoExtensions.MatchString(name):
		return "an editor's or a backup file"
	case strings.EqualFold(filepath.Ext(name), ".md"), filepath.Ext(name) == ".log", name == "nohup.out":
		return "not a manifest"
	}
	return ""
}
