package files

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// stepper runs the scans of a watch one at a time.
type stepper struct {
	Loader
	debouncer
	t *testing.T
}

func newStepper(t *testing.T) *stepper {
	return &stepper{Loader: Loader{Paths: []string{t.TempDir()}}, t: t}
}

func (l *stepper) write(file, kind, name, label string) {
	text := fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s, labels: {v: %s}}", kind, name, label)
	if kind == "Pod" {
		text += ", spec: {containers: [{name: c, image: i}]}"
	}
	if err := os.WriteFile(filepath.Join(l.Paths[0], file), []byte(text+"}"), 0o600); err != nil {
		l.t.Fatal(err)
	}
}

func (l *stepper) remove(file string) {
	if err := os.Remove(filepath.Join(l.Paths[0], file)); err != nil {
		l.t.Fatal(err)
	}
}

// step scans once, and returns each delivered object as NAME=LABEL.
func (l *stepper) step() (objects []string) {
	s := l.scan()
	l.apply(s, l.objects)
	l.accept(s)
	for _, o := range s.Objects {
		objects = append(objects, o.Name+"="+o.Value.GetLabels()["v"])
	}
	return objects
}

func TestAStreamOfDeletionsProlongsNoWait(t *testing.T) {
	l := newStepper(t)
	l.write("edited.yaml", "Pod", "edited", "old")
	for i := range 10 {
		l.write(fmt.Sprint(i, ".yaml"), "Pod", fmt.Sprint("p", i), "x")
	}
	l.step()
	for scan := range 50 {
		if scan%5 == 0 {
			l.remove(fmt.Sprint(scan/5, ".yaml"))
		}
		if scan == 12 {
			l.write("edited.yaml", "Pod", "edited", "new")
			l.write("settings.yaml", "ConfigMap", "settings", "x")
			l.write("added.yaml", "Pod", "added", "x")
		}
		got := l.step()
		// The added pod waits for the removal that began at scan 10, and for no later one.
		want := map[string]bool{"edited=new": scan >= 12, "settings=x": scan >= 12, "added=x": scan >= 10+removalScans}
		for i := range 10 {
			want[fmt.Sprint("p", i, "=x")] = scan < 5*i+removalScans
		}
		for object, present := range want {
			if slices.Contains(got, object) != present {
				t.Fatalf("scan %d: %s should be there: %t; got %v", scan, object, present, got)
			}
		}
	}
}

func TestARenamedPodIsNeverDeliveredBesideItself(t *testing.T) {
	l := newStepper(t)
	l.write("a.yaml", "Pod", "old", "x")
	l.step()
	l.write("a.yaml", "Pod", "new", "x")
	for scan := range removalScans + 1 {
		want := "old=x"
		if scan == removalScans {
			want = "new=x"
		}
		if got := l.step(); !slices.Equal(got, []string{want}) {
			t.Fatalf("scan %d: got %v, want %s", scan, got, want)
		}
	}
}

func TestASaveThatNeverEndsHoldsUpNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Loader
		for _, wantSaving := range []bool{true, true, false} {
			s := l.newScanner()
			s.noteSaving("endless.yaml")
			if l.savingSince = s.savingSince; s.Saving != wantSaving || !s.Incomplete("endless.yaml") || len(s.Problems) == 0 != wantSaving {
				t.Errorf("got %+v", s.Snapshot)
			}
			time.Sleep(saveTimeout * 2 / 3)
		}
	})
}
