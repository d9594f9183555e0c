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

// looker takes the looks of a watch by hand.
type looker struct {
	Loader
	holds
	t *testing.T
}

func newLooker(t *testing.T) *looker {
	return &looker{Loader: Loader{Paths: []string{t.TempDir()}}, t: t}
}

func (l *looker) write(file, kind, name, label string) {
	text := fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s, labels: {v: %s}}", kind, name, label)
	if kind == "Pod" {
		text += ", spec: {containers: [{name: c, image: i}]}"
	}
	if err := os.WriteFile(filepath.Join(l.Paths[0], file), []byte(text+"}"), 0o600); err != nil {
		l.t.Fatal(err)
	}
}

func (l *looker) remove(file string) {
	if err := os.Remove(filepath.Join(l.Paths[0], file)); err != nil {
		l.t.Fatal(err)
	}
}

// look returns each delivered object as NAME=LABEL.
func (l *looker) look() (objects []string) {
	s := l.scan()
	l.apply(s, l.objects)
	l.accept(s)
	for _, o := range s.Objects {
		objects = append(objects, o.Name+"="+o.Value.GetLabels()["v"])
	}
	return objects
}

func TestAStreamOfDeletionsProlongsNoWait(t *testing.T) {
	l := newLooker(t)
	l.write("edited.yaml", "Pod", "edited", "old")
	for i := range 10 {
		l.write(fmt.Sprint(i, ".yaml"), "Pod", fmt.Sprint("p", i), "x")
	}
	l.look()
	for look := range 50 {
		if look%5 == 0 {
			l.remove(fmt.Sprint(look/5, ".yaml"))
		}
		if look == 12 {
			l.write("edited.yaml", "Pod", "edited", "new")
			l.write("settings.yaml", "ConfigMap", "settings", "x")
			l.write("added.yaml", "Pod", "added", "x")
		}
		got := l.look()
		// The added pod waits for the removal that began at look 10, and for no later one.
		want := map[string]bool{"edited=new": look >= 12, "settings=x": look >= 12, "added=x": look >= 10+absence}
		for i := range 10 {
			want[fmt.Sprint("p", i, "=x")] = look < 5*i+absence
		}
		for object, present := range want {
			if slices.Contains(got, object) != present {
				t.Fatalf("look %d: %s should be there: %t; got %v", look, object, present, got)
			}
		}
	}
}

func TestARenamedPodIsNeverDeliveredBesideItself(t *testing.T) {
	l := newLooker(t)
	l.write("a.yaml", "Pod", "old", "x")
	l.look()
	l.write("a.yaml", "Pod", "new", "x")
	for look := range absence + 1 {
		want := "old=x"
		if look == absence {
			want = "new=x"
		}
		if got := l.look(); !slices.Equal(got, []string{want}) {
			t.Fatalf("look %d: got %v, want %s", look, got, want)
		}
	}
}

func TestASaveThatNeverEndsHoldsUpNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Loader
		for _, wantSaving := range []bool{true, true, false} {
			s := l.newScanner()
			s.noteSaving("endless.yaml")
			if l.savingSince = s.savingSince; s.Saving != wantSaving || !s.Unsound("endless.yaml") || len(s.Problems) == 0 != wantSaving {
				t.Errorf("got %+v", s.Snapshot)
			}
			time.Sleep(patience * 2 / 3)
		}
	})
}
