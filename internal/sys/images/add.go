package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	"golang.org/x/sync/errgroup"

	"github.com/keelet/keelet/internal/sys/images/layer"
)

// parallelLayers is how many layers of an image are fetched and unpacked at once.
const parallelLayers = 6

// addition is an image on its way into the store. Each layer streams from its source to
// its directory, so no blob is ever stored.
type addition struct {
	*Store
	plan
	from     source
	chains   []digest.Digest
	budget   layer.Budget
	progress *tracker
	// stored has a channel for each layer, which is closed once it is in the store.
	stored []chan struct{}
	infos  []layer.Info
	made   atomic.Bool
}

// add stores an image, and gives it names.
func (s *Store) add(ctx context.Context, from source, p plan, given []string, progress func(Progress)) (Image, error) {
	a := &addition{
		Store: s, plan: p, from: from, chains: identity.ChainIDs(slices.Clone(p.config.RootFS.DiffIDs)),
		budget: layer.Budget{MaxBytes: s.maxBytes, MaxEntries: s.maxEntries, MaxHeaders: s.maxHeaders}, infos: make([]layer.Info, len(p.layers)),
	}
	a.progress = newTracker(p, progress)
	image, err := a.run(ctx, given)
	// After an interruption the finished layers stay, for the next attempt.
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrUnavailable) {
		s.tidy(ctx)
	}
	return image, s.explainFullDisk(err)
}

func (s *Store) explainFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("the disk of %s is full: %w", s.dir, err)
	}
	return err
}

func (s *Store) tidy(ctx context.Context) {
	if err := s.Collect(ctx); err != nil && ctx.Err() == nil {
		s.log.Warn("Cannot delete unused layers", "err", err)
	}
}

func (a *addition) run(ctx context.Context, given []string) (Image, error) {
	if err := a.create(); err != nil {
		return Image{}, err
	}
	lease, err := a.takeLease(ctx, a.chains)
	if err != nil {
		return Image{}, err
	}
	defer lease.end()
	_, err = a.readRecord(a.id)
	isNew := err != nil
	if isNew {
		a.tidy(ctx)
	}

	for range a.layers {
		a.stored = append(a.stored, make(chan struct{}))
	}
	// Layers start from the lowest, so one that waits for those below never keeps them from starting.
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i := range a.layers {
		group.Go(func() error {
			if err := a.ensureLayer(groupCtx, i); err != nil {
				return fmt.Errorf("layer %d of %d (%s): %w", i+1, len(a.layers), a.progress.name(i), err)
			}
			close(a.stored[i])
			return nil
		})
	}
	if err := group.Wait(); ctx.Err() != nil {
		return Image{}, context.Cause(ctx)
	} else if err != nil {
		return Image{}, err
	}
	if isNew || a.made.Load() {
		if err := layer.SyncPath(a.path("layers")); err != nil {
			return Image{}, err
		}
	}
	return a.register(ctx, a.id, a.record(), given)
}

func (a *addition) record() record {
	r := record{Layers: a.chains, Config: a.config.Config, Notes: a.foreignPlatform()}
	if a.config.Created != nil {
		r.Created = *a.config.Created
	}
	var reowned int64
	for _, info := range a.infos {
		r.Size += uint64(info.Bytes)
		reowned += info.Reowned
	}
	if reowned > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("root was given %d of its files, whose owners are outside your ranges in /etc/subuid and /etc/subgid; "+
			"if that matters, widen the ranges, remove the image and get it again", reowned))
	}
	return r
}

// ensureLayer returns once a layer is in the store. If another pull is making it, it waits for that.
func (a *addition) ensureLayer(ctx context.Context, i int) error {
	final, work := a.layerDir(a.chains[i]), a.path("work", a.chains[i].Encoded())
	for ctx.Err() == nil {
		if err := readJSON(filepath.Join(final, "info.json"), &a.infos[i]); err == nil {
			a.progress.setState(i, LayerPresent)
			return a.budget.Spend(a.infos[i].Bytes, a.infos[i].Entries)
		} else if _, absent := os.Lstat(final); absent == nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w; remove the images that use it", err)
		}
		if err := os.Mkdir(work, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		lock, err := tryLockDir(work)
		switch {
		case errors.Is(err, errLocked):
			a.progress.setState(i, LayerShared)
			_ = pause(ctx, 20*time.Millisecond) // The loop ends with the context.
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		default:
			if _, err := os.Lstat(filepath.Join(final, "info.json")); err != nil {
				defer lock.release()
				return a.makeLayer(ctx, i, lock.dir)
			}
			// The other pull has finished since the first look.
			_ = os.Remove(work)
			lock.release()
		}
	}
	return context.Cause(ctx)
}

// makeLayer fills a locked directory of work, and moves it among the layers or deletes it.
func (a *addition) makeLayer(ctx context.Context, i int, work *os.File) (err error) {
	defer func() {
		if err != nil {
			_ = os.RemoveAll(work.Name()) // The next collection tries again.
		}
	}()
	files := filepath.Join(work.Name(), "fs")
	if err := os.RemoveAll(files); err != nil { // A killed process may have left it.
		return err
	}
	if a.infos[i], err = a.unpack(ctx, i, files); err != nil {
		return err
	}
	info, err := json.Marshal(a.infos[i])
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(work.Name(), "info.json"), info, 0o600); err != nil {
		return err
	}
	a.progress.setState(i, LayerSyncing)
	if err := layer.Sync(work, a.infos[i]); err != nil {
		return err
	}
	if err := os.Rename(work.Name(), a.layerDir(a.chains[i])); err != nil {
		return err
	}
	a.made.Store(true)
	a.progress.setState(i, LayerDone)
	return nil
}

func (a *addition) unpack(ctx context.Context, i int, dir string) (layer.Info, error) {
	if a.layers[i].Size > a.maxBytes {
		return layer.Info{}, fmt.Errorf("%w: the layer has %d bytes, and the limit is %d", ErrTooLarge, a.layers[i].Size, a.maxBytes)
	}
	blob, err := a.from.blob(ctx, a.layers[i])
	if err != nil {
		return layer.Info{}, err
	}
	defer blob.Close()
	opts := layer.Options{DiffID: a.config.RootFS.DiffIDs[i], InUserNS: a.inUserNS, Budget: &a.budget}
	for _, chain := range slices.Backward(a.chains[:i]) {
		opts.Parents = append(opts.Parents, filepath.Join(a.layerDir(chain), "fs"))
	}
	opts.AwaitParents = func() error {
		for _, stored := range a.stored[:i] {
			select {
			case <-stored:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		return nil
	}
	a.progress.setState(i, LayerFetching)
	content := verify(a.progress.count(ctx, i, blob), a.layers[i])
	info, err := layer.Unpack(ctx, dir, content, opts)
	if err == nil {
		// A decompressor may stop before the end, where the digest is checked.
		_, err = io.Copy(io.Discard, content)
	}
	return info, err
}
