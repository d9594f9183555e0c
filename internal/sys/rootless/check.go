package rootless

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Problem is something that the host lacks.
type Problem struct {
	// What says what is missing and what follows from that. Cure is the command that supplies
	// it, which may have several lines.
	What, Cure string
	// Fatal is set if no container can run.
	Fatal bool
}

func (p Problem) String() string {
	if p.Cure == "" {
		return p.What
	}
	return p.What + "; to fix that, run:\n" + p.Cure
}

// Fatal joins the fatal ones among some problems. It returns nil if there is none.
func Fatal(problems []Problem) error {
	var errs []error
	for _, p := range problems {
		if p.Fatal {
			errs = append(errs, errors.New(p.String()))
		}
	}
	return errors.Join(errs...)
}

// Check lists what keeps this user from running containers. Root has no such problems. It
// only reads a few small files, unless the user has no range of IDs in /etc.
func Check() []Problem {
	if !Needed() && !Active() {
		return nil
	}
	a := currentAccount()
	h := host{root: "/", account: a, has: hasProgram}
	if Active() {
		// The namespace exists, so nothing prevented it.
		return h.lingering()
	}
	h.uids, h.gids = a.ranges(subuidFile), a.ranges(subgidFile)
	h.program, _ = os.Executable() // Without it the profile names the usual path.
	return h.problems()
}

func hasProgram(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// host is what the checks look at.
type host struct {
	root string
	account
	uids, gids []idRange
	has        func(program string) bool
	// program is the path of this one.
	program string
}

// read returns a file's text, or nothing if there is no such file.
func (h host) read(path string) string {
	text, _ := os.ReadFile(filepath.Join(h.root, path))
	return strings.TrimSpace(string(text))
}

func (h host) exists(path string) bool {
	_, err := os.Stat(filepath.Join(h.root, path))
	return err == nil
}

func (h host) problems() []Problem {
	var all []Problem
	for _, check := range []func() []Problem{h.namespaces, h.apparmor, h.subordinateIDs, h.programs, h.lingering} {
		all = append(all, check()...)
	}
	return all
}

func (h host) namespaces() []Problem {
	if !h.exists("/proc/self/ns/user") {
		return []Problem{{What: "this kernel has no user namespaces, so containers need root", Cure: "sudo keelet ...", Fatal: true}}
	}
	var found []Problem
	for _, s := range []struct{ name, value string }{{"user.max_user_namespaces", "15000"}, {"kernel.unprivileged_userns_clone", "1"}} {
		if h.read("/proc/sys/"+strings.ReplaceAll(s.name, ".", "/")) == "0" {
			found = append(found, Problem{
				What:  fmt.Sprintf("user namespaces are turned off (%s is 0)", s.name),
				Cure:  fmt.Sprintf("echo %s=%s | sudo tee -a /etc/sysctl.d/60-keelet.conf && sudo sysctl --system", s.name, s.value),
				Fatal: true,
			})
		}
	}
	return found
}

func (h host) subordinateIDs() []Problem {
	have := min(total(h.uids), total(h.gids))
	if have >= imageIDs-1 {
		return nil
	}
	first := uint64(100000)
	for _, r := range parseRanges(h.read(subuidFile) + "\n" + h.read(subgidFile)) {
		first = max(first, r.end())
	}
	p := Problem{
		What: fmt.Sprintf("%s and %s give %s only %d IDs, so a container cannot have a user or group above that number",
			subuidFile, subgidFile, h.name, have),
		Cure: fmt.Sprintf("sudo usermod --add-subuids %[1]d-%[2]d --add-subgids %[1]d-%[2]d %[3]s", first, first+imageIDs-1, h.name),
	}
	if have == 0 {
		file := subuidFile
		if len(h.uids) > 0 {
			file = subgidFile
		}
		p.What, p.Fatal = fmt.Sprintf("%s has no range of IDs for %s, which a container's users and files need", file, h.name), true
	}
	return []Problem{p}
}

func total(ranges []idRange) (count uint64) {
	for _, r := range ranges {
		count += r.count
	}
	return count
}

func (h host) programs() []Problem {
	var found []Problem
	if !h.has("newuidmap") || !h.has("newgidmap") {
		found = append(found, Problem{
			What: "newuidmap and newgidmap, which give a container its user IDs, are not installed",
			Cure: h.install(Package{Debian: "uidmap", Fedora: "shadow-utils", Other: "shadow"}), Fatal: true,
		})
	}
	if !h.has("nsenter") {
		found = append(found, Problem{
			What: "nsenter, by which keelet joins its containers' user namespace, is not installed",
			Cure: h.install(Package{Other: "util-linux"}), Fatal: true,
		})
	}
	return found
}

func (h host) lingering() []Problem {
	if !h.exists("/run/systemd/system") || h.exists("/var/lib/systemd/linger/"+h.name) {
		return nil
	}
	return []Problem{{What: "systemd will end the pods when " + h.name + " logs out", Cure: "loginctl enable-linger " + h.name}}
}
