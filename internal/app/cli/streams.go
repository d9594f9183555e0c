package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// streamsVariable names a descriptor with what an earlier image of this process has read from pipes.
const streamsVariable = "_KEELET_STREAMS"

// passOnStreams keeps manifests that can be read only once across an exec. They may hold secrets,
// so they stay in memory.
func passOnStreams(streams map[string][]byte) error {
	if len(streams) == 0 {
		return nil
	}
	fd, err := memoryFile()
	if err != nil {
		return fmt.Errorf("keeping the piped manifests: %w", err)
	}
	text, err := json.Marshal(streams)
	for written := 0; err == nil && written < len(text); {
		var n int
		n, err = unix.Pwrite(fd, text[written:], int64(written))
		written += n
	}
	if err != nil {
		return fmt.Errorf("keeping the piped manifests: %w", err)
	}
	return os.Setenv(streamsVariable, strconv.Itoa(fd))
}

// inheritStreams returns what [passOnStreams] was given, or an empty map.
func inheritStreams() (map[string][]byte, error) {
	streams := map[string][]byte{}
	number := os.Getenv(streamsVariable)
	if number == "" {
		return streams, nil
	}
	fd, err := strconv.Atoi(number)
	if err != nil {
		return nil, fmt.Errorf("$%s: %w", streamsVariable, err)
	}
	_ = os.Unsetenv(streamsVariable) // It cannot fail on Unix.
	file := os.NewFile(uintptr(fd), "manifests")
	defer file.Close()
	return streams, json.NewDecoder(file).Decode(&streams)
}
