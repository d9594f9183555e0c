package crilog

import (
	"io"
	"os"
	"syscall"
)

const maxMessage = 4096

// Message returns the end of the file in which a container has left its termination
// message, or "" if that cannot be read. The container may have put a link or a FIFO
// in its place.
func Message(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	end, _ := io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-maxMessage), maxMessage))
	return string(end)
}
