package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	it "github.com/keelet/keelet/internal/testing/imagetest"
)

const (
	pullLayers    = 5
	pullLayerSize = 40e6
)

// puller is a contestant of the pull measure.
type puller struct {
	name         string
	pull, remove func(ctx context.Context, image string) error
}

// pullImage has 200 MB, which gzip shrinks to about half. Its files
// are from a few bytes to megabytes, and some layers have many more than others.
func pullImage() it.Image {
	random := rand.New(rand.NewPCG(1, 1))
	words := make([][]byte, 2048)
	for i := range words {
		for range 2 + random.IntN(7) {
			words[i] = append(words[i], byte(random.Uint32()))
		}
	}
	var image it.Image
	for layer := range pullLayers {
		var entries []it.Entry
		for left, count := int(pullLayerSize), 0; left > 0; count++ {
			dir := fmt.Sprintf("layer%d-%d", layer, count/50)
			if count%50 == 0 {
				entries = append(entries, it.Dir(dir))
			}
			size := min(left, 1+random.IntN(1<<(8+random.IntN(10+layer))))
			data := make([]byte, 0, size+8)
			for len(data) < size {
				data = append(data, words[random.IntN(1+random.IntN(len(words)))]...)
			}
			entries, left = append(entries, it.File(fmt.Sprint(dir, "/", count), string(data[:size]))), left-size
		}
		image.Layers = append(image.Layers, it.GzipLayer(entries...))
	}
	return image
}

func imageCommand(program string, args ...string) func(context.Context, string) error {
	return func(ctx context.Context, image string) error {
		if output, err := exec.CommandContext(ctx, program, append(args, image)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	}
}

// pullers includes podman if it is on the PATH.
func (r *run) pullers() ([]puller, error) {
	host := r.floor.host
	// All three write to the disk that has containerd's directory.
	const dir = "/var/lib/pulls"
	store := "--image-dir=" + filepath.Join(dir, keeletName)
	pullers := []puller{
		{keeletName, imageCommand(keeletName, "images", "pull", store), imageCommand(keeletName, "images", "rm", store)},
		{"containerd", func(ctx context.Context, image string) error {
			_, err := host.Images.PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}})
			return err
		}, func(ctx context.Context, image string) error {
			_, err := host.Images.RemoveImage(ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image}})
			return err
		}},
	}
	podman, _ := exec.LookPath(podmanName) // It is optional.
	if podman == "" {
		return pullers, nil
	}
	policy := filepath.Join(host.Dir, "policy.json")
	flags := func(args ...string) []string {
		return append([]string{"--root=" + filepath.Join(dir, podmanName), "--storage-driver=overlay", "--events-backend=none", "--cgroup-manager=cgroupfs"}, args...)
	}
	return append(pullers, puller{podmanName, imageCommand(podman, flags("pull", "--tls-verify=false", "--signature-policy="+policy)...), imageCommand(podman, flags("rmi")...)}),
		os.WriteFile(policy, []byte(`{"default": [{"type": "insecureAcceptAnything"}]}`), 0o644)
}

// measurePull prints a table of its own, since no node agent takes part.
func (r *run) measurePull(ctx context.Context) error {
	var registry it.Registry
	registry.Push("large:1", pullImage())
	server := httptest.NewServer(&registry)
	defer server.Close()
	image := server.Listener.Addr().String() + "/large:1"
	pullers, err := r.pullers()
	if err != nil {
		return err
	}
	var taken results
	const name = "Pull and unpack 200 MB in 5 layers, ms"
	for range max(r.rounds/4, 3) {
		for _, i := range rand.Perm(len(pullers)) {
			// Only keelet waits for the disk, and must not pay for what another has left unwritten.
			syscall.Sync()
			began := time.Now()
			err := pullers[i].pull(ctx, image)
			taken.addDuration(name, pullers[i].name, time.Since(began))
			if err = errors.Join(err, pullers[i].remove(ctx, image)); err != nil {
				return fmt.Errorf("%s: %w", pullers[i].name, err)
			}
		}
	}
	m := taken.row(name)
	defer fmt.Println() // The main table follows.
	return printTable(os.Stdout, [][]string{
		{"Measure: median (p90)", "Samples", "containerd", podmanName, keeletName, "keelet / containerd", "keelet / podman"},
		{name, strconv.Itoa(len(m.samples[keeletName])), m.cell("containerd"), m.cell(podmanName), m.cell(keeletName), m.ratio("containerd"), m.ratio(podmanName)},
	})
}
