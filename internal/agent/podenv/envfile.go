package podenv

import (
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// maxEnvFile is how far into a file a key is searched for.
const maxEnvFile = 4 << 20

// envFile is the file that was read last. Variables tend to come from the same one.
type envFile struct {
	volume, path, text string
	// cut says that the file goes on beyond maxEnvFile.
	cut bool
}

// fileVariable reads a variable from a file that an earlier container wrote.
func (e *environment) fileVariable(ctx context.Context, ref *v1.FileKeySelector) (value string, found bool, err error) {
	reader, ok := backend.As[backend.VolumeReader](e.pod.backend)
	if !ok {
		return "", false, backend.Errorf(backend.ErrUnsupported, "fileKeyRef is not supported by this pod's backend")
	}
	value, err = e.readKey(ctx, reader, ref)
	if err != nil {
		return "", false, backend.Errorf(backend.ErrRetry, "file %q in volume %q: %w", ref.Path, ref.VolumeName, err)
	}
	// A copy, or the value would keep the whole file in memory.
	return strings.Clone(value), value != "", nil
}

// readKey returns "" if the reference is optional and its file or key is absent.
func (e *environment) readKey(ctx context.Context, reader backend.VolumeReader, ref *v1.FileKeySelector) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	if e.file.volume != ref.VolumeName || e.file.path != ref.Path {
		text, err := reader.ReadVolumeFile(ctx, backend.RefOf(e.spec), ref.VolumeName, ref.Path, maxEnvFile+1)
		if errors.Is(err, backend.ErrAbsent) && isSet(ref.Optional) {
			return "", nil
		}
		if err != nil {
			return "", err
		}
		e.file = envFile{volume: ref.VolumeName, path: ref.Path, text: string(text), cut: len(text) > maxEnvFile}
	}
	value, err := parseEnvFile(e.file.text, ref.Key)
	switch {
	case value == "" && e.file.cut:
		return "", fmt.Errorf("key %q is not within the limit of the first %d MiB", ref.Key, maxEnvFile>>20)
	case err != nil:
		return "", err
	case value == "" && !isSet(ref.Optional):
		return "", fmt.Errorf("environment variable key %q not found", ref.Key)
	}
	return value, nil
}

// parseEnvFile returns the first value of a key in lines of KEY='value', a
// subset of the shell's syntax. Its errors quote nothing of the file.
func parseEnvFile(text, key string) (string, error) {
	const blank = " \t\r"
	for rest := text; rest != ""; {
		rest = strings.TrimLeft(rest, blank)
		start := len(text) - len(rest)
		fail := func(why string) error { return fmt.Errorf("line %d: %s", 1+strings.Count(text[:start], "\n"), why) }
		line, next, _ := strings.Cut(rest, "\n")
		name, after, assigns := strings.Cut(line, "=")
		var value string
		switch {
		case line == "" || line[0] == '#':
			rest = next
			continue
		case !assigns || name == "" || name != strings.TrimRight(name, blank):
			return "", fail("expected KEY='value'")
		case after != strings.TrimLeft(after, blank):
			// To a shell this is an empty value and then a command.
		case !strings.HasPrefix(after, "'"):
			return "", fail("the value must be in single quotes")
		default:
			var closed bool
			if value, after, closed = strings.Cut(rest[len(name)+len("='"):], "'"); !closed {
				return "", fail("the quote is not closed")
			}
			after, next, _ = strings.Cut(after, "\n")
			if after = strings.TrimLeft(after, blank); after != "" && after[0] != '#' {
				return "", fail("there is text after the closing quote")
			}
		}
		if name == key {
			return value, nil
		}
		rest = next
	}
	return "", nil
}
