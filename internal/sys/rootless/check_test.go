package rootless

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func goodHost(t *testing.T, files map[string]string) host {
	t.Helper()
	ids := []idRange{{100000, 65536}}
	h := host{
		root: t.TempDir(), account: account{"ann", 1000, 1000}, uids: ids, gids: ids, program: "/opt/my tools/keelet",
		has: installed("newuidmap", "newgidmap", "nsenter"),
	}
	write := func(name, text string) {
		path := filepath.Join(h.root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("proc/self/ns/user", "")
	for name, text := range files {
		write(name, text)
	}
	return h
}

func installed(programs ...string) func(string) bool {
	return func(name string) bool { return slices.Contains(programs, name) }
}

func TestProblemsNameTheirCures(t *testing.T) {
	const restricted, label = "proc/sys/kernel/apparmor_restrict_unprivileged_userns", "proc/self/attr/apparmor/current"
	for _, c := range []struct {
		name   string
		files  map[string]string
		change func(*host)
		// words are empty if there is no problem.
		words []string
		fatal bool
	}{
		{name: "nothing wrong", files: map[string]string{"proc/sys/user/max_user_namespaces": "100", restricted: "0", label: "unconfined"}},
		{
			name: "no user namespaces", change: func(h *host) { h.root = t.TempDir() },
			words: []string{"kernel has no user namespaces"}, fatal: true,
		},
		{
			name: "a limit of none", files: map[string]string{"proc/sys/user/max_user_namespaces": "0"},
			words: []string{"user.max_user_namespaces=15000"}, fatal: true,
		},
		{
			name: "Debian's switch", files: map[string]string{"proc/sys/kernel/unprivileged_userns_clone": "0"},
			words: []string{"kernel.unprivileged_userns_clone=1"}, fatal: true,
		},
		{
			name: "Ubuntu's restriction", files: map[string]string{restricted: "1", label: "unconfined"},
			words: []string{`profile keelet "/opt/my tools/keelet"`, "userns,", "apparmor_parser -r"}, fatal: true,
		},
		{
			name: "the restriction and go run", files: map[string]string{restricted: "1", label: "unconfined"},
			change: func(h *host) { h.program = "/tmp/go-build123/b001/exe/keelet" },
			words:  []string{"`go run`", "sudo install keelet /usr/local/bin/keelet", `profile keelet "/usr/local/bin/keelet"`}, fatal: true,
		},
		{name: "the restriction and a profile", files: map[string]string{restricted: "1", label: "keelet (unconfined)"}},
		{
			name: "no group IDs", files: map[string]string{"etc/subuid": "ann:100000:65536", "etc/subgid": "bob:200000:1000"},
			change: func(h *host) { h.gids = nil },
			words:  []string{"/etc/subgid has no range", "--add-subuids 201000-266535 --add-subgids 201000-266535 ann"}, fatal: true,
		},
		{name: "few IDs", change: func(h *host) { h.uids = []idRange{{100000, 1000}} }, words: []string{"only 1000 IDs", "usermod"}},
		{
			name: "no newuidmap on Fedora", change: func(h *host) { h.has = installed("nsenter", "dnf") },
			words: []string{"sudo dnf install shadow-utils"}, fatal: true,
		},
		{name: "no lingering", files: map[string]string{"run/systemd/system/x": ""}, words: []string{"logs out", "loginctl enable-linger ann"}},
		{name: "lingering", files: map[string]string{"run/systemd/system/x": "", "var/lib/systemd/linger/ann": ""}},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := goodHost(t, c.files)
			if c.change != nil {
				c.change(&h)
			}
			problems := h.problems()
			if len(problems) != min(1, len(c.words)) || (Fatal(problems) != nil) != c.fatal {
				t.Fatalf("the problems are %#v", problems)
			}
			for _, word := range c.words {
				if !strings.Contains(problems[0].String(), word) {
					t.Errorf("%q is not in: %s", word, problems[0])
				}
			}
		})
	}
}

func TestThePackagedProfileIsTheOneThatIsPrinted(t *testing.T) {
	packaged, err := os.ReadFile("../../../packaging/keelet.apparmor")
	if want := profile(packagedPath); err != nil || string(packaged) != want {
		t.Errorf("packaging/keelet.apparmor is %q (%v), want %q", packaged, err, want)
	}
}
