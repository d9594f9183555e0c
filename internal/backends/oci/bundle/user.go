//go:build linux

package bundle

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// maxAccountFile bounds an image's /etc/passwd and /etc/group.
const maxAccountFile = 10 << 20

// resolveUser gives a number that the image does not know the group 0. The primary group is also
// an extra one, so that a setgid program cannot drop it.
func resolveUser(rootfs string, security *runtimeapi.LinuxContainerSecurityContext) (specs.User, error) {
	name, uid := security.GetRunAsUsername(), security.GetRunAsUser().GetValue()
	accounts, err := readAccounts(rootfs, "/etc/passwd", user.ParsePasswdFilter, func(u user.User) bool {
		return name != "" && u.Name == name || name == "" && int64(u.Uid) == uid
	})
	if err != nil {
		return specs.User{}, err
	}
	var gid int64
	if len(accounts) > 0 {
		name, uid, gid = accounts[0].Name, int64(accounts[0].Uid), int64(accounts[0].Gid)
	} else if name != "" {
		return specs.User{}, fmt.Errorf("the image runs as the user %q, who is not in its /etc/passwd", name)
	}
	if wanted := security.GetRunAsGroup(); wanted != nil {
		gid = wanted.Value
	}

	gids := append([]int64{gid}, security.GetSupplementalGroups()...)
	if name != "" && security.GetSupplementalGroupsPolicy() == runtimeapi.SupplementalGroupsPolicy_Merge {
		groups, err := readAccounts(rootfs, "/etc/group", user.ParseGroupFilter, func(g user.Group) bool {
			return g.Name != name && slices.Contains(g.List, name)
		})
		if err != nil {
			return specs.User{}, err
		}
		for _, group := range groups {
			gids = append(gids, int64(group.Gid))
		}
	}
	// A larger number would wrap around, perhaps to root.
	if all := append([]int64{uid}, gids...); slices.Min(all) < 0 || slices.Max(all) > math.MaxInt32 {
		return specs.User{}, fmt.Errorf("the container's user %d or one of its groups %v is not between 0 and %d", uid, gids, math.MaxInt32)
	}
	slices.Sort(gids)
	resolved := specs.User{UID: uint32(uid), GID: uint32(gid)}
	for _, id := range slices.Compact(gids) {
		resolved.AdditionalGids = append(resolved.AdditionalGids, uint32(id))
	}
	return resolved, nil
}

// readAccounts follows links as the container would. Nothing runs yet that could change them.
func readAccounts[T user.User | user.Group](rootfs, name string, parse func(io.Reader, func(T) bool) ([]T, error), wanted func(T) bool) ([]T, error) {
	path, err := securejoin.SecureJoin(rootfs, name)
	if err != nil {
		return nil, fmt.Errorf("the image's %s: %w", name, err)
	}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// To open a FIFO would hang, and to open a device could reach the host's.
	if !info.Mode().IsRegular() || info.Size() > maxAccountFile {
		return nil, fmt.Errorf("the image's %s is not a regular file of at most %d MiB", name, maxAccountFile>>20)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	found, err := parse(file, wanted)
	if err != nil {
		return nil, fmt.Errorf("the image's %s: %w", name, err)
	}
	return found, nil
}
