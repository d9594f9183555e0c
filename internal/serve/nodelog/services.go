package nodelog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	journalctl   = "journalctl"
	queryTimeout = 30 * time.Second
)

// serveServices answers from the journal for the services that it knows, and from
// files for the others. As with the kubelet, a failure is told in the text.
func (h Handler) serveServices(w http.ResponseWriter, r *http.Request, q query) {
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	// Without a journal no unit is known.
	listed, _ := exec.CommandContext(ctx, journalctl, "--field=_SYSTEMD_UNIT").Output()
	known := strings.Fields(string(listed))
	var units, others []string
	for _, name := range q.services {
		switch {
		case name == "kubelet" && slices.Contains(known, "keelet.service"):
			// Tools ask for the node's agent as "kubelet". After a change of agents both units have entries.
			units = append(units, name, "keelet")
		case slices.Contains(known, name+".service") || slices.Contains(known, name):
			units = append(units, name)
		default:
			others = append(others, name)
		}
	}
	if len(units) > 0 {
		cmd := exec.CommandContext(ctx, journalctl, q.arguments(units)...)
		cmd.Stdout, cmd.Stderr = w, w
		// If journalctl ran at all, its output says what went wrong.
		err := cmd.Run()
		if _, exited := errors.AsType[*exec.ExitError](err); err != nil && (!exited || ctx.Err() != nil) {
			fmt.Fprintf(w, "\nerror: the journal's output is incomplete: %v\n", errors.Join(ctx.Err(), err))
		}
	}
	if len(others) > 0 && q.filter != (filter{}) {
		fmt.Fprintf(w, "\noptions present and query resolved to log files for %v\ntry without specifying options\n", others)
		return
	}
	for _, name := range others {
		if err := h.copyServiceFile(w, name); errors.Is(err, fs.ErrNotExist) {
			fmt.Fprintf(w, "\nlog not found for %s\n", name)
		} else if err != nil {
			fmt.Fprintf(w, "\nerror getting log for %s: %v\n", name, err)
		}
	}
}

// arguments joins each value to its flag, so that none can be taken for a flag.
func (f filter) arguments(units []string) []string {
	args := []string{"--utc", "--no-pager", "--output=short-precise"}
	for _, unit := range units {
		args = append(args, "--unit="+unit)
	}
	// A date would be read in the host's time zone.
	if f.since != nil {
		args = append(args, fmt.Sprint("--since=@", max(0, f.since.Unix())))
	}
	if f.until != nil {
		args = append(args, fmt.Sprint("--until=@", max(0, f.until.Unix())))
	}
	if f.tailLines != nil {
		args = append(args, fmt.Sprint("--lines=", *f.tailLines))
	}
	if f.boot != nil {
		args = append(args, fmt.Sprint("--boot=", *f.boot))
	}
	if f.pattern != "" {
		args = append(args, "--grep="+f.pattern)
	}
	return args
}

// copyServiceFile tries the usual names of a service's log.
func (h Handler) copyServiceFile(w io.Writer, service string) error {
	for _, name := range []string{service, service + ".log", service + "/" + service + ".log"} {
		if err := h.copyFile(w, name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fs.ErrNotExist
}

// copyFile copies what a file holds now, so that it ends even if the file keeps growing.
func (h Handler) copyFile(w io.Writer, name string) error {
	file, err := h.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return fs.ErrNotExist
	}
	_, err = io.Copy(w, io.LimitReader(file, info.Size()))
	return err
}
