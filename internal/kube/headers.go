package kube

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// headers holds what client-go does not always pass on of an answer.
type headers struct {
	retryAfter  time.Duration
	contentType string
}

// headersKey marks where in a request's context they go.
type headersKey struct{}

func headersOf(ctx context.Context) *headers {
	if h, wanted := ctx.Value(headersKey{}).(*headers); wanted {
		return h
	}
	return &headers{}
}

func (h *headers) note(resp *http.Response) {
	h.contentType = resp.Header.Get("Content-Type")
	retryAfter := resp.Header.Get("Retry-After")
	if retryAfter == "" {
		return
	}
	if seconds, err := strconv.ParseUint(retryAfter, 10, 32); err == nil {
		h.retryAfter = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(retryAfter); err == nil {
		h.retryAfter = max(time.Until(at), 0)
	}
}
