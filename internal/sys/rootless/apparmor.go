package rootless

import (
	"cmp"
	"fmt"
	"strings"
)

const packagedPath = "/usr/bin/keelet"

// profile returns an AppArmor profile that lets the program at a path make user namespaces.
// For the usual path it is packaging/keelet.apparmor.
func profile(program string) string {
	return fmt.Sprintf(`abi <abi/4.0>,
include <tunables/global>

profile keelet %q flags=(unconfined) {
  userns,
  include if exists <local/keelet>
}
`, program)
}

// apparmor finds Ubuntu's restriction, under which a process without a profile gets a user
// namespace but no capabilities in it.
func (h host) apparmor() []Problem {
	if h.read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") != "1" ||
		cmp.Or(h.read("/proc/self/attr/apparmor/current"), h.read("/proc/self/attr/current")) != "unconfined" {
		return nil
	}
	p := Problem{What: "AppArmor allows user namespaces only to programs with a profile (kernel.apparmor_restrict_unprivileged_userns is 1)", Fatal: true}
	program := cmp.Or(h.program, packagedPath)
	if strings.Contains(program, "/go-build") {
		program = "/usr/local/bin/keelet"
		p.What += ", and a profile needs a fixed path, which `go run` does not give"
		p.Cure = "go build -o keelet ./cmd/keelet && sudo install keelet " + program + "\n"
	}
	p.Cure += "sudo tee /etc/apparmor.d/keelet >/dev/null <<'EOF'\n" + profile(program) + "EOF\nsudo apparmor_parser -r /etc/apparmor.d/keelet"
	return []Problem{p}
}
