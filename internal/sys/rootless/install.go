package rootless

import "cmp"

// Package is a package's name in each family of distributions. Other stands in for an empty name.
type Package struct{ Debian, Fedora, Other string }

// InstallCommand returns the command that installs a package on this host.
func InstallCommand(p Package) string { return host{has: hasProgram}.install(p) }

func (h host) install(p Package) string {
	switch {
	case h.has("dnf"):
		return "sudo dnf install " + cmp.Or(p.Fedora, p.Other)
	case h.has("zypper"):
		return "sudo zypper install " + p.Other
	case h.has("pacman"):
		return "sudo pacman -S " + p.Other
	}
	return "sudo apt-get install " + cmp.Or(p.Debian, p.Other)
}
