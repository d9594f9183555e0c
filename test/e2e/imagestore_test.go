package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/images"
	it "github.com/keelet/keelet/internal/testing/imagetest"
	"github.com/keelet/keelet/test/lab"
)

var layerSeeds = flag.Uint64("layer-seeds", 30, "how many generated images to compare with containerd's")

// generateLayer draws from few names, so that entries replace, delete and pass through each other.
func generateLayer(random *rand.Rand) it.Layer {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var entries []it.Entry
	var files []string
	// A name may be used again, but only seldom so that a layer contradicts itself.
	taken := map[string]bool{}
	conflicts := func(name string) bool {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if taken[dir] {
				return true
			}
		}
		return slices.ContainsFunc(entries, func(e it.Entry) bool { return strings.HasPrefix(path.Join("/", e.Name)+"/", "/"+name+"/") }) || taken[name]
	}
	// Most tools list every directory, and some only the files.
	listsParents := random.IntN(3) > 0
	for range random.IntN(14) {
		name := pick("a", "b", "c", "d")
		for random.IntN(2) == 0 {
			name = pick("a", "b", "c") + "/" + name
		}
		if conflicts(name) && random.IntN(20) > 0 {
			continue
		}
		for i, letter := range name {
			if _, listed := taken[name[:i]]; letter == '/' && listsParents && !listed {
				entries, taken[name[:i]] = append(entries, it.Dir(name[:i]).WithMode(random.Int64N(0o10000))), false
			}
		}
		var e it.Entry
		switch kind := random.IntN(16); {
		case kind < 4:
			e = it.Dir(name)
		case kind < 6:
			e = it.Symlink(name, pick("a", "/b", "../c", "a/b", ".", "/", "../../.."))
		case kind < 7 && len(files) > 0:
			e = it.HardLink(name, pick(files...))
		case kind < 9:
			e = it.File(path.Join(path.Dir(name), ".wh."+path.Base(name)), "")
		case kind < 10:
			e = it.File(path.Join(name, ".wh..wh..opq"), "")
		case kind < 11:
			e.Header = tar.Header{Name: name, Typeflag: []byte{tar.TypeFifo, tar.TypeChar, tar.TypeBlock}[random.IntN(3)], Devmajor: 1, Devminor: 3}
		default:
			e, files = it.File(name, fmt.Sprint(random.Uint32())), append(files, name)
		}
		taken[name] = e.Typeflag != tar.TypeDir && !strings.HasSuffix(e.Name, ".opq")
		e = e.WithMode(random.Int64N(0o10000)).WithOwner(random.IntN(3)*1000, random.IntN(3)*70000)
		e.Name, e.ModTime = pick("", "", "./", "/")+e.Name, time.Unix(random.Int64N(2e9), 0)
		if random.IntN(4) == 0 {
			e = e.WithXattr(pick("user.a", "user.b", "user.overlay.opaque", "trusted.overlay.opaque"), "y")
		}
		entries = append(entries, e)
	}
	return []func(...it.Entry) it.Layer{it.PlainLayer, it.GzipLayer, it.ZstdLayer}[random.IntN(3)](entries...)
}

// describeTree gives all that a container can see of each file, but the times of
// directories, which for an implied one are those of the unpacking.
func describeTree(root string) (map[string]string, error) {
	tree := map[string]string{}
	return tree, filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err == nil {
			err = unix.Lstat(file, &stat)
		}
		// overlayfs lists a whiteout in a directory that only one layer has, and then denies it.
		if errors.Is(err, fs.ErrNotExist) && file != root {
			tree[strings.TrimPrefix(file, root)] = "only listed"
			return nil
		} else if err != nil {
			return err
		}
		text := fmt.Sprintf("%o %d:%d", stat.Mode, stat.Uid, stat.Gid)
		if !entry.IsDir() {
			text += fmt.Sprintf(" links=%d device=%d time=%d", stat.Nlink, stat.Rdev, stat.Mtim.Sec)
		}
		var content []byte
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(file)
		}
		target, _ := os.Readlink(file) // Most are not links.
		list := make([]byte, 1024)
		size, listErr := unix.Llistxattr(file, list)
		attributes := strings.Split(string(list[:max(size, 0)]), "\x00")
		slices.Sort(attributes)
		tree[strings.TrimPrefix(file, root)] = fmt.Sprintf("%s %s%s %s", text, content, target, attributes)
		return errors.Join(err, listErr)
	})
}

func TestMountedImagesAreAsContainerdsForTheSameLayers(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{Runtime: lab.Containerd24})
	store, err := images.Open(images.Config{Dir: filepath.Join(n.Dir, "images")})
	n.must(err)
	ctr := func(input []byte, args ...string) error {
		cmd := exec.CommandContext(t.Context(), "ctr", append([]string{"--address=" + n.Socket, "--namespace=layers", "images"}, args...)...)
		cmd.Stdin = bytes.NewReader(input)
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	}
	var compared uint64
	for seed := range *layerSeeds {
		random := rand.New(rand.NewPCG(seed, 0))
		var image it.Image
		for range 1 + random.IntN(5) {
			image.Layers = append(image.Layers, generateLayer(random))
		}
		if random.IntN(4) == 0 {
			image.Layers = append(image.Layers, image.Layers[0])
		}
		name, blobs := fmt.Sprint("lab.test/generated:", seed), it.Blobs{}
		archive := it.Tar(blobs.Layout(it.Named(blobs.Add(image), name))...)
		_, ourErr := store.Load(t.Context(), bytes.NewReader(archive))
		if theirErr := ctr(archive, "import", "--local", "-"); ourErr != nil || theirErr != nil {
			if ourErr == nil || theirErr == nil {
				t.Errorf("seed %d: keelet gave %v, and containerd %v", seed, ourErr, theirErr)
			}
			continue
		}
		theirs, dir := filepath.Join(n.Dir, fmt.Sprint("theirs", seed)), filepath.Join(n.Dir, fmt.Sprint("ours", seed))
		n.must(errors.Join(os.Mkdir(theirs, 0o755), ctr(nil, "mount", "--rw", name, theirs)))
		ours, err := store.Mount(image.ID(), dir, images.MountOptions{Writable: true})
		n.must(err)
		want, wantErr := describeTree(theirs)
		got, gotErr := describeTree(ours)
		n.must(errors.Join(wantErr, gotErr, store.Unmount(dir), unix.Unmount(theirs, 0)))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("seed %d (-containerd +keelet):\n%s", seed, diff)
		}
		compared++
	}
	if t.Logf("both accepted %d of %d images", compared, *layerSeeds); compared < *layerSeeds/2 {
		t.Error("too few trees were compared")
	}
}

// mountDisk mounts a file that holds an ext4. It commits its journal only when it is told to.
func mountDisk(t *testing.T, file string) string {
	t.Helper()
	device, err := lab.AttachLoop(file)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	dir := t.TempDir()
	if err := unix.Mount(device.Name(), dir, "ext4", 0, "commit=600,noauto_da_alloc"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Unmount(dir, unix.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// A copy of a mounted disk has only what was synced. See containerd#5854.
func TestAnImageSurvivesALossOfPower(t *testing.T) {
	t.Parallel()
	// Small and large layers are synced in different ways.
	for _, files := range []int{3, 600} {
		t.Run(fmt.Sprint(files, " files"), func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			var entries []it.Entry
			for i := range files {
				entries = append(entries, it.File(fmt.Sprint("dir/", i), fmt.Sprint("content ", i)))
			}
			disk, after := filepath.Join(t.TempDir(), "disk"), filepath.Join(t.TempDir(), "after")
			must(exec.Command("mkfs.ext4", "-q", disk, "16M").Run())
			store, err := images.Open(images.Config{Dir: filepath.Join(mountDisk(t, disk), "images")})
			must(err)
			_, err = store.Load(t.Context(), bytes.NewReader(it.Tar(it.DockerSave(map[string]it.Image{"app": it.New(it.GzipLayer(entries...))})...)))
			must(err)
			must(exec.Command("cp", disk, after).Run())

			store, err = images.Open(images.Config{Dir: filepath.Join(mountDisk(t, after), "images")})
			must(err)
			image, err := store.Find("app")
			must(err)
			dir := t.TempDir()
			rootfs, err := store.Mount(image.ID, dir, images.MountOptions{})
			must(err)
			defer func() { must(store.Unmount(dir)) }()
			for _, entry := range entries {
				if got, err := os.ReadFile(filepath.Join(rootfs, entry.Name)); string(got) != entry.Data {
					t.Fatalf("%s has %q, %v", entry.Name, got, err)
				}
			}
		})
	}
}

func TestImagesCommand(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		l.do("keelet images && keelet images prune && test ! -e .local", "No images")

		// A private registry has its own CA, and the login is a credential helper's.
		var registry it.Registry
		var server *httptest.Server
		l.must(l.Within(func() error {
			server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if user, password, _ := request.BasicAuth(); user != "me" || password != "hunter2" {
					w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
					w.WriteHeader(http.StatusUnauthorized)
					return
				}
				registry.ServeHTTP(w, request)
			}))
			return nil
		}))
		defer server.Close()
		host := server.Listener.Addr().String()
		base := it.GzipLayer(it.Dir("data").WithMode(0o700).WithOwner(999, 999), it.File("data/far", "").WithOwner(172761424, 0))
		registry.Push("app:1", it.New(base, it.ZstdLayer(it.File("version", "1"))))
		pull := "keelet images pull " + host + "/app:1"
		l.ends(1, pull, `\.config/keelet/certs\.d/`+host+`/ca\.crt`)
		l.write("ca.der", string(server.Certificate().Raw))
		l.do(`d=.config/keelet/certs.d/` + host + `; mkdir -p $d .docker; { echo -----BEGIN CERTIFICATE-----; base64 ca.der; echo -----END CERTIFICATE-----; } >$d/ca.crt`)
		l.ends(1, pull, "needs a login", "docker login "+host)
		l.write(".docker/config.json", `{"credsStore": "lab"}`)
		l.ends(1, pull, "docker-credential-lab, which Docker's configuration names, is not on the PATH")
		l.write("helper", "#!/bin/sh\nid -u >helper-id\necho '{\"Username\": \"me\", \"Secret\": \"hunter2\"}'\n")
		l.do("install helper bin/docker-credential-lab")
		output := l.do(pull, base.Digest().Encoded()[:12]+`  \d+ B, done`, `/app:1 pulled \(\w{12}, [\d.]+ kB\)`)
		if noted := strings.Contains(output, "/etc/subuid"); noted == l.root {
			l.t.Errorf("only an ordinary user should be told of an owner out of range:\n%s", output)
		}
		l.do(`test "$(cat helper-id)" = "$(id -u)"`)
		l.do(pull, "is up to date")
		l.do("! grep -rs hunter2 .local")

		// The tag moves, and its old image can be pruned.
		registry.Push("app:1", it.New(base, it.ZstdLayer(it.File("version", "2"))))
		l.do(pull, "already here", "pulled")
		l.do("keelet images", `NAME +ID +SIZE +AGE +IN USE`, `/app:1 +\w{12} +[\d.]+ kB +- +no`, `/app@sha256:`)
		l.do("keelet images prune", `\w{12} removed`)

		local := it.New(base)
		l.write("saved.tgz", string(it.Gzip(it.Tar(it.DockerSave(map[string]it.Image{"local:1": local, "local:2": local})...))))
		l.do("cat saved.tgz | keelet images load -", "local:1, local:2 loaded")
		l.ends(1, "keelet images load helper . saved.tgz", "helper: it is not an archive", "is a directory", "loaded")
		l.do("keelet images rm local:1", "untagged; the image stays as local:2")
		l.ends(1, "keelet images rm absent "+local.ID()[7:19], `there is no image "absent"`, "removed")
		l.do("keelet images rm $(keelet images -o name) && keelet images", "No images")
		// Nothing is left that belongs to the user's other IDs.
		l.do("rm -r .local")
	})
}

func TestAnImageThatAPodUsesCannotBeRemoved(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		l.write("pod.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {terminationGracePeriodSeconds: 0,
  containers: [{name: c, image: "BUSYBOX", command: [sh, -c, "echo started; exec sleep 1000"]}]}}`)
		run := l.background("keelet run --backend oci pod.yaml")
		l.shows(run, `\| started`)
		l.do("keelet images", `busybox:1 .* yes`)
		l.ends(1, "keelet images rm "+l.busybox, "the image is in use")
		l.must(run.Stop(syscall.SIGINT))
		l.do("keelet images rm "+l.busybox, "removed")
	})
}
