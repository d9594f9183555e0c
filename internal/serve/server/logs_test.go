package server

import (
	"context"
	"errors"
	"io"
	"regexp"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

func TestLogOptions(t *testing.T) {
	n := serve(t, newHollow())
	for query, want := range map[string]string{
		"app":                                  "one\ntwo\noops\n",
		"setup?follow=true":                    "<html>\n",
		"app?tailLines=2":                      "two\noops\n",
		"app?tail=1":                           "oops\n",
		"app?tail=all&follow=false":            "one\ntwo\noops\n",
		"app?limitBytes=5&follow":              "one\nt",
		"app?sinceSeconds=9223372036854775807": "one\ntwo\noops\n",
		"app?sinceTime=2999-01-01T00:00:00Z":   "",
		"app?stream=Stderr":                    "oops\n",
		"app?stream=Stdout&timestamps=true":    `\d{4}-\S+ one\n\d{4}-\S+ two\n`,
	} {
		if got := n.expect("GET", "/containerLogs/ns/web/"+query, 200); !regexp.MustCompile("^" + want + "$").MatchString(got) {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
}

func TestLogErrors(t *testing.T) {
	n := serve(t, newHollow())
	for path, want := range map[string]struct {
		code int
		text string
	}{
		"other/app":                         {404, `pod "other" does not exist`},
		"web/other":                         {404, `container "other" not found`},
		"web/stuck":                         {400, "waiting to start: ErrImageNeverPull"},
		"web/app?previous=true":             {400, "previous terminated container"},
		"web/app?tailLines=x":               {400, "tailLines"},
		"web/app?sinceTime=today":           {400, "sinceTime"},
		"web/app?tailLines=-1":              {422, "tailLines"},
		"web/app?limitBytes=0":              {422, "limitBytes"},
		"web/app?sinceSeconds=0":            {422, "sinceSeconds"},
		"web/app?stream=Both":               {422, "stream"},
		"web/app?stream=Stdout&tailLines=1": {422, "tailLines"},
		"web/app?sinceSeconds=1&sinceTime=2026-01-01T00:00:00Z": {422, "only one"},
	} {
		n.expect("GET", "/containerLogs/ns/"+path, want.code, want.text)
	}
}

func TestFollowingAnswersAtOnceAndEndsWithTheContainer(t *testing.T) {
	b := newHollow()
	n := serve(t, b)
	silent := n.open(caller{}, "GET", n.url("/containerLogs/ns/web/app?follow=true&tailLines=0"))
	defer silent.Body.Close()
	if got := silent.Header.Get("Content-Type"); got != plainText {
		t.Errorf("the content type is %q", got)
	}
	b.Exit(webKey(), backend.Exit{Code: 1})
	if rest, err := io.ReadAll(silent.Body); err != nil || len(rest) > 0 {
		t.Errorf("got %q, %v", rest, err)
	}
	eventually(t, "the run is the previous one", func() bool {
		_, body := n.call(caller{}, "GET", n.url("/containerLogs/ns/web/app?previous=true&tailLines=1"))
		return body == "oops\n"
	})
}

type failingLogs struct{ *hollow.Backend }

func (b failingLogs) Logs(ctx context.Context, key backend.ContainerKey, opts backend.LogOptions, stdout, stderr io.Writer) error {
	return errors.Join(b.Backend.Logs(ctx, key, opts, stdout, stderr), errors.New("bad disk"))
}

func TestALogThatFailsDoesNotLookComplete(t *testing.T) {
	n := serve(t, failingLogs{newHollow()})
	n.expect("GET", "/containerLogs/ns/web/app?follow=true", 400, "bad disk")
	resp := n.open(caller{}, "GET", n.url("/containerLogs/ns/web/app"))
	defer resp.Body.Close()
	if got, err := io.ReadAll(resp.Body); err == nil || string(got) != "one\ntwo\noops\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
