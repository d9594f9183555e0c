package images

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/userns"

	it "github.com/keelet/keelet/internal/testing/imagetest"
)

const (
	// roleVariable says why this program was started again: as "tests", "pull" or "mount".
	roleVariable = "IMAGES_TEST_ROLE"
	// mappedIDs is the size of the user namespace that root makes for the tests.
	mappedIDs = 65536
)

// TestMain runs the tests in a mount namespace of their own. Root runs them twice, since
// much differs in a user namespace. Anyone else has only that, with one ID.
func TestMain(m *testing.M) {
	switch role := os.Getenv(roleVariable); role {
	case "":
		os.Exit(runInNamespaces())
	case "tests":
		os.Exit(m.Run())
	default:
		if err := act(role, os.Args[1], os.Args[2], os.Args[3]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

func runInNamespaces() (code int) {
	size := 1
	runs := map[string]*syscall.SysProcAttr{}
	if os.Geteuid() == 0 && !userns.RunningInUserNS() {
		size, runs["as root"] = mappedIDs, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	}
	runs["in a user namespace"] = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: size}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: size}},
	}
	for name, attributes := range runs {
		cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
		cmd.Env, cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = append(os.Environ(), roleVariable+"=tests"), attributes, os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			fmt.Println("FAIL", name+":", err)
			code = 1
		}
	}
	return code
}

// act is another process that uses a store.
func act(role, store, image, dir string) error {
	s, err := Open(Config{Dir: store})
	if err != nil {
		return err
	}
	if role == "pull" {
		_, err = s.Pull(context.Background(), image, nil, nil)
	} else {
		_, err = s.Mount(image, dir, MountOptions{Writable: true})
	}
	return err
}

func otherProcess(t *testing.T, role string, s *Store, image, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", s.dir, image, dir)
	// The race detector otherwise waits a second at the exit.
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0"), os.Stderr
	return cmd
}

// owner returns an ID that files can have here, other than root if there is one.
func owner() int {
	if text, _ := os.ReadFile("/proc/self/uid_map"); strings.HasSuffix(string(text), " 1\n") {
		return 0
	}
	return 1234
}

func ok[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func failsWith(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func newStore(t testing.TB) *Store { return storeIn(t, filepath.Join(t.TempDir(), "store")) }

func storeIn(t testing.TB, dir string) *Store {
	s := ok(Open(Config{Dir: dir, HostsDirs: []string{t.TempDir()}}))(t)
	s.registry.FirstRetry = time.Millisecond
	return s
}

// inMemory returns a directory on a tmpfs of a size such as "1m", where a sync costs nothing.
func inMemory(t *testing.T, size string) string {
	dir := t.TempDir()
	check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { check(t, syscall.Unmount(dir, 0)) })
	return dir
}

// serve starts a server on the loopback address, and returns its host.
func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

func tryLoad(t testing.TB, s *Store, name string, image it.Image) error {
	_, err := s.Load(t.Context(), bytes.NewReader(it.Tar(it.DockerSave(map[string]it.Image{name: image})...)))
	return err
}

func load(t testing.TB, s *Store, name string, layers ...it.Layer) Image {
	t.Helper()
	check(t, tryLoad(t, s, name, it.New(layers...)))
	return ok(s.Find(name))(t)
}

func mount(t *testing.T, s *Store, image Image, opts MountOptions) (dir, rootfs string) {
	t.Helper()
	dir = t.TempDir()
	t.Cleanup(func() { check(t, s.Unmount(dir)) })
	return dir, ok(s.Mount(image.ID, dir, opts))(t)
}

// contents gives each file's text, each link's target after an arrow, and a slash for each directory.
func contents(t *testing.T, root string) map[string]string {
	t.Helper()
	found := map[string]string{}
	check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch name := strings.TrimPrefix(path, root+"/"); {
		case err != nil || path == root:
		case entry.IsDir():
			found[name] = "/"
		case entry.Type() == fs.ModeSymlink:
			found[name] = "-> " + ok(os.Readlink(path))(t)
		case entry.Type().IsRegular():
			found[name] = string(ok(os.ReadFile(path))(t))
		default:
			found[name] = entry.Type().String()
		}
		return err
	}))
	return found
}

func mountedContents(t *testing.T, s *Store, image Image) map[string]string {
	t.Helper()
	dir, rootfs := mount(t, s, image, MountOptions{})
	defer func() { check(t, s.Unmount(dir)) }()
	return contents(t, rootfs)
}

// access gives a file's mode and owner as "644 0:0".
func access(t *testing.T, path ...string) string {
	t.Helper()
	stat := ok(os.Lstat(filepath.Join(path...)))(t).Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%o %d:%d", stat.Mode&0o7777, stat.Uid, stat.Gid)
}

// holdsOnly checks how many images and layers are stored, and that no work is left.
func holdsOnly(t *testing.T, s *Store, images, layers int) {
	t.Helper()
	for dir, want := range map[string]int{"images": images, "layers": layers, "work": 0} {
		if entries, _ := os.ReadDir(s.path(dir)); len(entries) != want {
			t.Errorf("%s has %v, want %d entries", dir, entries, want)
		}
	}
}
