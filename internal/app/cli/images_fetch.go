package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/agent/credentials"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/sys/images"
	"github.com/keelet/keelet/internal/sys/rootless"
)

// changing returns a command that changes the store. An ordinary user's runs again in a user
// namespace, where files can have other owners. It catches no signal, since the store survives any.
func (d *imageDir) changing(run func(*cobra.Command, *images.Store, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if rootless.Needed() {
			return runInUserNamespace(cmd)
		}
		store, err := d.open(cmd)
		if err != nil {
			return err
		}
		return run(cmd, store, args)
	}
}

func newMeter(cmd *cobra.Command, quiet bool) (show func(images.Progress), end func()) {
	if quiet {
		return nil, func() {}
	}
	meter := &images.Meter{Out: cmd.ErrOrStderr()}
	if size := describeTerminal(cmd.ErrOrStderr()).Size; size != nil {
		meter.Width = func() int {
			width, _ := size()
			return width
		}
	}
	return meter.Show, meter.End
}

func reportImage(cmd *cobra.Command, name, done string, image images.Image) {
	fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s, %s)\n", termtext.Line(name), done, shortImageID(image.ID), images.FormatBytes(int64(image.Size)))
	for _, note := range image.Notes {
		cmd.PrintErrln("note:", termtext.Line(name+": "+note))
	}
}

func pullImagesCommand(dir *imageDir) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pull IMAGE...",
		Short:   "Fetch images from their registries, with Docker's logins",
		Example: "  keelet images pull nginx redis:7",
		Args:    cobra.MinimumNArgs(1),
	}
	quiet := cmd.Flags().BoolP("quiet", "q", false, "show no progress")
	cmd.RunE = dir.changing(func(cmd *cobra.Command, store *images.Store, names []string) error {
		keyring, err := credentials.NewKeyring(credentials.Options{
			ConfigDirs: credentials.UserConfigDirs(), Helpers: rootless.AsUser, Log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)),
		})
		if err != nil {
			return err
		}
		var errs []error
		for _, name := range names {
			before, _ := store.Find(name) // The pull reports a bad name.
			show, end := newMeter(cmd, *quiet)
			image, err := pullImage(cmd.Context(), store, keyring, name, show)
			end()
			switch {
			case err != nil:
				errs = append(errs, err)
			case image.ID == before.ID:
				reportImage(cmd, name, "is up to date", image)
			default:
				reportImage(cmd, name, "pulled", image)
			}
		}
		return errors.Join(errs...)
	})
	return cmd
}

// pullImage tries each login that the registry refuses in turn, or none if there is none.
func pullImage(ctx context.Context, store *images.Store, keyring *credentials.Keyring, name string, show func(images.Progress)) (image images.Image, err error) {
	repository, err := images.Repository(name)
	if err != nil {
		return images.Image{}, err
	}
	// A public image needs no login, so a helper's failure matters only after a refusal.
	logins, helperErr := keyring.Search(ctx, repository, nil)
	if logins == nil {
		logins = []credentials.Login{{}}
	}
	for _, login := range logins {
		auth := images.Auth{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken}
		if image, err = store.Pull(ctx, name, &auth, show); !errors.Is(err, images.ErrDenied) {
			return image, err
		}
	}
	registry, _, _ := strings.Cut(repository, "/")
	return image, errors.Join(err, cmp.Or(helperErr, fmt.Errorf("keelet uses the logins of `docker login %s`", registry)))
}

func loadImagesCommand(dir *imageDir) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "load FILE...",
		Short:   "Store the images of archives from `docker save` or of OCI layouts; - is standard input",
		Example: "  docker save app:dev | keelet images load -\n  keelet images load app.tar.gz",
		Args: func(_ *cobra.Command, files []string) error {
			if len(files) == 0 {
				return errors.New("load needs an archive, or - for standard input")
			}
			return nil
		},
	}
	quiet := cmd.Flags().BoolP("quiet", "q", false, "show no progress")
	cmd.RunE = dir.changing(func(cmd *cobra.Command, store *images.Store, files []string) error {
		var errs []error
		for _, file := range files {
			show, end := newMeter(cmd, *quiet)
			loaded, err := loadImages(cmd, store, file, show)
			end()
			for _, image := range loaded {
				reportImage(cmd, cmp.Or(strings.Join(namesOf(image), ", "), "an image with no name"), "loaded", image)
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
	return cmd
}

func loadImages(cmd *cobra.Command, store *images.Store, name string, show func(images.Progress)) ([]images.Image, error) {
	in := cmd.InOrStdin()
	if name == "-" {
		if _, ok := terminalOf(in); ok {
			return nil, errors.New("standard input is a terminal: pipe an archive in, or name a file")
		}
		name = "standard input"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return nil, fmt.Errorf("%s is a directory: for an OCI layout, use `tar -C %[1]s -c . | keelet images load -`", name)
		}
		in = file
	}
	loaded, err := store.LoadWithProgress(cmd.Context(), in, show)
	if err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	}
	return loaded, err
}
