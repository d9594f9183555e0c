package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// DebianImage is an image of real software. Each package that it needs is a layer, as Debian made
// it, and Files are the last. No package's scripts are run.
type DebianImage struct {
	// Name is a repository and a tag.
	Name     string
	Packages []string
	Config   ImageConfig
	Files    Files
}

// unneededPackages begin the names of large ones that only scripts and PostgreSQL's compiler use.
var unneededPackages = []string{"libllvm", "libz3", "perl", "libperl", "locales", "dpkg", "debconf"}

// Fetch returns the files of the packages' layers. Unless they are cached it needs the network, so
// call it first in [Options.Prepare].
func (d DebianImage) Fetch(ctx context.Context) ([]string, error) {
	packages := append([]string{"base-files", "dash", "coreutils", "util-linux"}, d.Packages...)
	dir, err := Cached(fmt.Sprintf("layers-%.6x", sha256.Sum256(fmt.Append(nil, packages, unneededPackages))), func(partial string) error {
		debs, none := filepath.Join(partial, "debs"), filepath.Join(partial, "debs", "status")
		if err := errors.Join(os.MkdirAll(filepath.Join(debs, "partial"), 0o755), writeFile(none, nil)); err != nil {
			return err
		}
		// With no package counted as installed, apt fetches all that these depend on.
		flags := []string{"-o", "Dir::State::status=" + none, "-o", "Dir::Cache::archives=" + debs, "-o", "Dir::Cache::pkgcache=", "--download-only", "--yes", "--no-install-recommends", "install"}
		if err := apt(ctx, "", append(flags, packages...)...); err != nil {
			return err
		}
		archives, _ := filepath.Glob(filepath.Join(debs, "*.deb"))
		for _, archive := range archives {
			name, _, _ := strings.Cut(filepath.Base(archive), "_")
			if slices.ContainsFunc(unneededPackages, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				continue
			}
			if err := run(exec.CommandContext(ctx, "sh", "-c", `dpkg-deb --fsys-tarfile "$0" >"$1"`, archive, filepath.Join(partial, name+".tar"))); err != nil {
				return err
			}
		}
		return os.RemoveAll(debs)
	})
	if err != nil {
		return nil, err
	}
	return filepath.Glob(filepath.Join(dir, "*.tar"))
}

func accounts(name string, id int) Files {
	return Files{
		"etc/passwd": {Data: fmt.Appendf(nil, "root:x:0:0::/root:/bin/sh\n%s:x:%d:%[2]d::/:/bin/sh\n", name, id), Mode: 0o644},
		"etc/group":  {Data: fmt.Appendf(nil, "root:x:0:\n%s:x:%d:\n", name, id), Mode: 0o644},
		"tmp/":       {Mode: 0o1777},
	}
}

func with(files, more Files) Files {
	maps.Copy(files, more)
	return files
}

// Nginx serves /usr/share/nginx/html on port 80, or what /etc/nginx/conf.d says. Like the usual
// image, it logs through links to /dev/stdout, has workers of another user and stops on SIGQUIT.
func Nginx() DebianImage {
	return DebianImage{
		Name: "nginx:1", Packages: []string{"nginx"},
		Config: ImageConfig{Cmd: []string{"/usr/sbin/nginx", "-g", "daemon off;"}, StopSignal: "SIGQUIT"},
		Files: with(accounts("www-data", 33), Files{
			"etc/nginx/conf.d/default.conf": {Data: []byte("server { listen 80; root /usr/share/nginx/html; }\n"), Mode: 0o644},
			"var/log/nginx/access.log":      {Link: "/dev/stdout"},
			"var/log/nginx/error.log":       {Link: "/dev/stderr"},
		}),
	}
}

// Redis keeps its data in /data, as a user to whom it first gives that.
func Redis() DebianImage {
	const entrypoint = `#!/bin/sh -e
chown -R redis .
exec setpriv --reuid redis --regid redis --clear-groups "$@"
`
	return DebianImage{
		Name: "redis:7", Packages: []string{"redis-server"},
		Config: ImageConfig{
			Entrypoint: []string{"/entrypoint"}, Cmd: []string{"redis-server", "--protected-mode", "no"},
			WorkingDir: "/data", Volumes: map[string]struct{}{"/data": {}},
		},
		Files: with(accounts("redis", 999), Files{"entrypoint": {Data: []byte(entrypoint)}}),
	}
}

// PostgreSQL makes a cluster in /var/lib/postgresql/data unless there is one, with the password
// in POSTGRES_PASSWORD.
func PostgreSQL() DebianImage {
	const entrypoint = `#!/bin/sh -e
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
  mkdir -p /var/run/postgresql
  chown -R postgres "$PGDATA" /var/run/postgresql
  chmod 700 "$PGDATA"
  exec setpriv --reuid postgres --regid postgres --clear-groups "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  echo "$POSTGRES_PASSWORD" >/tmp/password
  initdb --no-sync --pwfile /tmp/password --auth-local trust --auth-host scram-sha-256
  echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
fi
exec "$@" -c listen_addresses='*' -c jit=off
`
	const data = "/var/lib/postgresql/data"
	return DebianImage{
		Name: "postgres:15", Packages: []string{"postgresql-15"},
		Config: ImageConfig{
			Entrypoint: []string{"/entrypoint"}, Cmd: []string{"postgres"}, StopSignal: "SIGINT",
			Env: []string{"PATH=/usr/lib/postgresql/15/bin:/usr/bin:/bin", "PGDATA=" + data}, Volumes: map[string]struct{}{data: {}},
		},
		Files: with(accounts("postgres", 999), Files{"entrypoint": {Data: []byte(entrypoint)}}),
	}
}

// Etcd has the server and etcdctl.
func Etcd() DebianImage {
	return DebianImage{
		Name: "etcd:3", Packages: []string{"etcd-server", "etcd-client"},
		Config: ImageConfig{Cmd: []string{"etcd"}}, Files: accounts("etcd", 999),
	}
}
