package backendtest

import (
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// The scripts here report through their exit code, so they need no Logger.
func shellCases() []testCase {
	return []testCase{
		{"ArgsAndEnv", argsAndEnv},
		{"Volumes", volumes},
		{"VolumeUpdate", volumeUpdate},
		{"TerminationMessage", terminationMessage},
		{"VolumeReader", volumeReader},
		{"HostsSetter", hostsSetter},
		{"Recaller", recaller},
	}
}

// withScript runs a script in which $M is the directory of withVolume's mounts.
func (h *harness) withScript(script string, args ...string) func(*v1.Pod) {
	root := ""
	if h.cfg.RootEnv != "" {
		root = "$" + h.cfg.RootEnv
	}
	return func(pod *v1.Pod) {
		c := &pod.Spec.Containers[0]
		c.Command = []string{"sh", "-c", `set -e; R="` + root + `"; M="$R/mnt"; ` + script, "sh"}
		c.Args = args
	}
}

func withScratch() func(*v1.Pod) {
	return withVolume("scratch", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
}

func argsAndEnv(h *harness) {
	const awkward = "a 'b' \"c\"\n$d=é"
	p := h.newPod(Program{}, h.withScript(`test $# = 2; test "$1" = "$VALUE"; test -z "$2"; test "${EMPTY-unset}" = ""`, awkward, ""))
	p.env = []backend.EnvVar{{Name: "VALUE", Value: awkward}, {Name: "EMPTY"}}
	p.launch()
	p.exitedWith(p.awaitExit(), 0, "Completed")
}

func volumes(h *harness) {
	p := h.newPod(Program{}, withScratch(), withVolume("config", configMapSource()),
		func(pod *v1.Pod) {
			c := &pod.Spec.Containers[0]
			c.VolumeMounts = append(c.VolumeMounts,
				v1.VolumeMount{Name: "config", MountPath: "/mnt/one", SubPath: "dir/key"},
				v1.VolumeMount{Name: "scratch", MountPath: "/mnt/part", SubPath: "made"})
		},
		h.withScript(`test "$(cat "$M/config/dir/key" "$M/one")" = valuevalue; test -x "$M/config/tool"
			if test -f "$M/scratch/made/mark"; then exit 2; fi; echo >"$M/part/mark"`))
	p.setVolume("scratch")
	p.setVolume("config",
		backend.File{Path: "dir/key", Data: []byte("value"), Mode: 0o644},
		backend.File{Path: "tool", Mode: 0o755})
	p.launch()
	p.exitedWith(p.awaitExit(), 0, "Completed")

	// An emptyDir outlives its containers, a restart and a repeated SetVolume.
	h.succeeds("RemoveContainer", h.b.RemoveContainer(h.ctx, p.key(0)))
	h.restart()
	p.setVolume("scratch")
	p.create(1)
	p.start(1)
	p.exitedWith(p.awaitExit(), 2, "Error")
}

func volumeUpdate(h *harness) {
	p := h.newPod(Program{}, withVolume("config", configMapSource()),
		h.withScript(`until test "$(cat "$M/config/key")" = new; do sleep 0.02; done; test ! -e "$M/config/dropped"`))
	p.setVolume("config", backend.File{Path: "key", Data: []byte("old"), Mode: 0o644}, backend.File{Path: "dropped", Mode: 0o644})
	h.require(p.launch().State == backend.Running, "the container ended before the update")
	p.setVolume("config", backend.File{Path: "key", Data: []byte("new"), Mode: 0o644})
	p.exitedWith(p.awaitExit(), 0, "Completed")
}

func terminationMessage(h *harness) {
	for script, want := range map[string]string{
		`printf 'from the file' >"$R/dev/termination-log"; echo from the log; exit 1`: "from the file",
		`echo from the log; exit 1`: "from the log\n",
		`echo from the log`:         "",
	} {
		p := h.newPod(Program{}, h.withScript(script), func(pod *v1.Pod) {
			pod.Spec.Containers[0].TerminationMessagePolicy = v1.TerminationMessageFallbackToLogsOnError
		})
		p.launch()
		got := p.awaitExit().Exit.Message
		h.require(strings.HasSuffix(got, want) && (want != "" || got == ""), "the message of %q is %q, want %q", script, got, want)
	}
}

func volumeReader(h *harness) {
	reader := need[backend.VolumeReader](h)
	p := h.newPod(Program{}, withScratch(), withVolume("other", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}),
		h.withScript(`printf content >"$M/scratch/file"; printf other >"$M/other/file"; ln -s ../other/file "$M/scratch/link"`))
	p.setVolume("scratch")
	p.setVolume("other")
	p.launch()
	p.exitedWith(p.awaitExit(), 0, "Completed")
	got, err := reader.ReadVolumeFile(h.ctx, p.ref, "scratch", "file", 4)
	h.require(err == nil && string(got) == "cont", "ReadVolumeFile with a limit of 4 gave %q and %v", got, err)
	_, err = reader.ReadVolumeFile(h.ctx, p.ref, "scratch", "missing", 4)
	h.failsWith(backend.ErrAbsent, "ReadVolumeFile of a missing file", err)
	got, err = reader.ReadVolumeFile(h.ctx, p.ref, "scratch", "link", 100)
	h.require(err != nil, "ReadVolumeFile followed a symlink out of the volume, to %q", got)
}

func hostsSetter(h *harness) {
	need[backend.HostsSetter](h)
	// The second is the shorter, so that a remnant of the first shows.
	const first, second = "192.0.2.1 the-first-name", "192.0.2.2 second"
	const script = `hosts() { cat "$R/etc/hosts" 2>/dev/null || :; }; before=$(hosts)
		trap 'test "$before" = "${1-$before}" || exit 1; test "$(hosts)" = "${2-$before}" || exit 2; exit 0' TERM
		echo started; sleep 600 & wait`
	given, without := h.newPod(Program{}, h.withScript(script, first, second)), h.newPod(Program{}, h.withScript(script))
	given.hosts = []byte(first + "\n")
	given.begin()
	without.begin()
	unknown := h.newPod(Program{})

	h.restart()
	for _, p := range []*pod{given, given, without, unknown} {
		h.succeeds("SetHosts", need[backend.HostsSetter](h).SetHosts(h.ctx, p.ref, []byte(second+"\n")))
	}
	unknown.requireGone()
	exitCode := func(p *pod) int32 {
		c := p.stop(time.Hour)
		h.require(c.Exit != nil, "StopContainer gave %+v, want an exit", c)
		return c.Exit.Code
	}
	code := exitCode(given)
	h.require(code != 1, "the container did not start with the Hosts of its spec")
	h.require(code == 0, "the running container did not see what SetHosts was given")
	h.require(exitCode(without) == 0, "SetHosts changed the file of a container that was given no Hosts")
}

func recaller(h *harness) {
	need[backend.Recaller](h)
	p := h.newPod(Program{Stdout: startedLine}, withVolume("secret", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "secret"}}),
		func(pod *v1.Pod) {
			c := &pod.Spec.Containers[0]
			c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: "secret", MountPath: "/mnt/one", SubPath: "key"})
		})
	p.env = []backend.EnvVar{{Name: "TOKEN", Value: "a=b\nc"}}
	p.setVolume("secret", backend.File{Path: "key", Data: []byte("old"), Mode: 0o644})
	p.begin()
	p.setVolume("secret", backend.File{Path: "key", Data: []byte("new"), Mode: 0o644})

	h.restart()
	recaller := need[backend.Recaller](h)
	_, err := recaller.Recall(h.ctx, p.spec, p.key(1))
	h.failsWith(backend.ErrAbsent, "Recall of an absent container", err)
	given, err := recaller.Recall(h.ctx, p.spec, p.key(0))
	if errors.Is(err, backend.ErrUnsupported) {
		return
	}
	h.succeeds("Recall", err)
	h.require(slices.Contains(given.Env, p.env[0]), "Recall omits the variable %+v", p.env[0])
	requireFile := func(mount int, path, data string) {
		found := slices.ContainsFunc(given.Files[mount], func(f backend.File) bool { return f.Path == path && string(f.Data) == data })
		h.require(found, "Recall shows %+v in mount %d, want %q at %q", given.Files[mount], mount, data, path)
	}
	requireFile(0, "key", "new")
	// A sub-path does not follow updates.
	requireFile(1, ".", "old")
}
