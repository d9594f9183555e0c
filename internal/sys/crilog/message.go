package crilog

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/keelet/keelet/backend"
)

const maxMessage = 4096

// TerminationMessage returns the end of the file in which a container has left its
// message. If that is empty and a log is named, it returns the end of the log. An error
// means that there may be a message which could not be read.
func TerminationMessage(ctx context.Context, file, log string) (string, error) {
	message, err := readMessage(file)
	if err != nil || message != "" || log == "" {
		return message, err
	}
	message, err = Tail(ctx, log)
	if errors.Is(err, backend.ErrAbsent) {
		return "", nil
	}
	return message, err
}

// readMessage takes anything but a regular file for no message. The container may have
// put a link, a FIFO or a socket in its place.
func readMessage(path string) (string, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	}
	if err == nil && !info.Mode().IsRegular() {
		return "", nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err = file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	end, err := io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-maxMessage), maxMessage))
	return string(end), err
}
