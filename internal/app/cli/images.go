package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/sys/images"
)

// imageDir is the --image-dir flag.
type imageDir struct{ flag string }

func (d *imageDir) open(cmd *cobra.Command) (*images.Store, error) {
	config := images.Config{Dir: d.flag, HostsDirs: images.DefaultHostsDirs(), Log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))}
	if config.Dir == "" {
		var err error
		if config.Dir, err = images.DefaultDir(); err != nil {
			return nil, err
		}
	}
	return images.Open(config)
}

func imagesCommand() *cobra.Command {
	var dir imageDir
	var output string
	cmd := &cobra.Command{
		Use:   "images",
		Short: "List the images that `keelet run` keeps for containers with no daemon",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !slices.Contains([]string{"", "wide", "name"}, output) {
				return fmt.Errorf("unknown output format %q: use wide or name", output)
			}
			store, err := dir.open(cmd)
			if err != nil {
				return err
			}
			return printImages(cmd, store, output)
		},
	}
	cmd.PersistentFlags().StringVar(&dir.flag, "image-dir", "", "the images' directory (default $"+images.DirVariable+", else "+stateDirHelp+"/images)")
	_ = cmd.MarkPersistentFlagDirname("image-dir") // It fails only for an unknown flag.
	cmd.Flags().StringVarP(&output, "output", "o", "", "wide adds digests, and name prints only what rm takes")
	fixedCompletions(cmd, "output", "wide", "name")
	cmd.AddCommand(pullImagesCommand(&dir), loadImagesCommand(&dir), removeImagesCommand(&dir), pruneImagesCommand(&dir))
	return cmd
}

func shortImageID(id string) string { return strings.TrimPrefix(id, "sha256:")[:12] }

// familiar shortens docker.io/library/nginx:latest to nginx:latest.
func familiar(name string) string {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return name
	}
	return reference.FamiliarString(named)
}

// namesOf returns an image's tags, or else its digests, as people write them.
func namesOf(image images.Image) (names []string) {
	full := image.Tags
	if len(full) == 0 {
		full = image.Digests
	}
	for _, name := range full {
		names = append(names, familiar(name))
	}
	return names
}

func printImages(cmd *cobra.Command, store *images.Store, output string) error {
	list, listErr := store.List()
	inUse, useErr := store.InUse()
	if err := errors.Join(listErr, useErr); err != nil {
		return err
	}
	if len(list) == 0 {
		cmd.PrintErrln("No images.")
		return nil
	}
	var rows [][]string
	for _, image := range list {
		age, used := "-", "no"
		if image.Created.Unix() > 0 { // Reproducible builds give the epoch.
			age = duration.HumanDuration(max(time.Since(image.Created), 0))
		}
		if inUse[image.ID] {
			used = "yes"
		}
		names := namesOf(image)
		if names == nil {
			names = []string{"<none>"}
		}
		for _, name := range names {
			rows = append(rows, []string{name, shortImageID(image.ID), images.FormatBytes(int64(image.Size)), age, used, cmp.Or(strings.Join(image.Digests, ","), "<none>")})
		}
	}
	slices.SortFunc(rows, slices.Compare)
	rows = slices.Insert(rows, 0, []string{"NAME", "ID", "SIZE", "AGE", "IN USE", "DIGESTS"})
	for i, row := range rows {
		switch {
		case output == "":
			rows[i] = row[:5]
		case output == "name" && row[0] == "<none>":
			rows[i] = row[1:2]
		case output == "name":
			rows[i] = row[:1]
		}
	}
	if output == "name" {
		rows = rows[1:]
	}
	return new(table).print(cmd.OutOrStdout(), rows)
}

func removeImagesCommand(dir *imageDir) *cobra.Command {
	return &cobra.Command{
		Use:   "rm IMAGE...",
		Short: "Remove images, given by name or by the start of their ID",
		Args:  cobra.MinimumNArgs(1),
		RunE: dir.changing(func(cmd *cobra.Command, store *images.Store, names []string) error {
			var errs []error
			for _, name := range names {
				errs = append(errs, removeImage(cmd, store, name))
			}
			return errors.Join(errs...)
		}),
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if store, err := dir.open(cmd); err == nil {
				list, _ := store.List() // There is nowhere to show an error.
				for _, image := range list {
					names = append(names, namesOf(image)...)
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
	}
}

func pruneImagesCommand(dir *imageDir) *cobra.Command {
	return &cobra.Command{
		Use:   "prune",
		Short: "Remove the unused images that have no tag, and what interrupted pulls have left",
		Args:  cobra.NoArgs,
		RunE: dir.changing(func(cmd *cobra.Command, store *images.Store, _ []string) error {
			list, err := store.List()
			errs := []error{err}
			for _, image := range list {
				if len(image.Tags) > 0 {
					continue
				}
				if err := store.Remove(cmd.Context(), image.ID); err == nil {
					fmt.Fprintln(cmd.OutOrStdout(), shortImageID(image.ID), "removed")
				} else if !errors.Is(err, images.ErrInUse) && !errors.Is(err, images.ErrNotFound) {
					errs = append(errs, err)
				}
			}
			return errors.Join(append(errs, store.Collect(cmd.Context()))...)
		}),
	}
}

func removeImage(cmd *cobra.Command, store *images.Store, given string) error {
	name := given
	image, err := store.Find(name)
	if errors.Is(err, images.ErrNotFound) {
		image, err = findByShortID(store, name)
		name = image.ID
	}
	if err != nil {
		return err
	}
	if err := store.Remove(cmd.Context(), name); err != nil {
		return fmt.Errorf("%s: %w", given, err)
	}
	done := "removed"
	if left, err := store.Find(image.ID); err == nil {
		done = "untagged; the image stays as " + strings.Join(namesOf(left), ", ")
	}
	fmt.Fprintln(cmd.OutOrStdout(), termtext.Line(given+" "+done))
	return nil
}

func findByShortID(store *images.Store, text string) (images.Image, error) {
	// A name such as "db" must not remove an image whose ID happens to begin so.
	const shortest = 6
	list, err := store.List()
	if err != nil {
		return images.Image{}, err
	}
	prefix := strings.TrimPrefix(text, "sha256:")
	list = slices.DeleteFunc(list, func(image images.Image) bool {
		return len(prefix) < shortest || !strings.HasPrefix(image.ID, "sha256:"+prefix)
	})
	switch len(list) {
	case 0:
		return images.Image{}, fmt.Errorf("there is no image %q; `keelet images` lists them", text)
	case 1:
		return list[0], nil
	}
	return images.Image{}, fmt.Errorf("the IDs of %d images begin with %q", len(list), text)
}
