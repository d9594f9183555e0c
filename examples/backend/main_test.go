package main

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/keelet/keelet/standalone"
)

func TestThePodRunsWithNoCluster(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var output, page strings.Builder
	result, err := standalone.Run(ctx, standalone.Config{
		Backend: NewBackend(functions), Paths: []string{"pod.yaml"}, Output: &output,
		Changed: func(state standalone.State) {
			if !state.Ready || ctx.Err() != nil {
				return
			}
			defer stop()
			response, err := http.Get("http://" + state.Pods[0].Status.PodIP + ":8080/index.html")
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			_, _ = io.Copy(&page, response.Body)
		},
	})
	if err != nil || !result.Succeeded || page.String() != "hello\n" {
		t.Errorf("the site gave %q, and the run %t, %v", &page, result.Succeeded, err)
	}
	for _, want := range []string{"| serving /site", "* Called: the function serve"} {
		if !strings.Contains(output.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, &output)
		}
	}
}
