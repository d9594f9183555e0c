package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"
)

// openStream begins a watch whose events the caller decodes in its own goroutine.
// client-go's watcher needs another, and a process may hold thousands of watches.
func openStream(ctx context.Context, req *rest.Request) (*restwatch.Decoder, error) {
	body, err := req.Stream(ctx)
	if err != nil {
		return nil, err
	}
	// A type that cannot be parsed is empty, and refused below.
	mediaType, params, _ := mime.ParseMediaType(headersOf(ctx).contentType)
	objects, events, framer, err := runtime.NewClientNegotiator(Codecs(), v1.SchemeGroupVersion).StreamDecoder(mediaType, params)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %w", errUnreadable, err), body.Close())
	}
	return restwatch.NewDecoder(streaming.NewDecoder(framer.NewFrameReader(body), events), objects), nil
}

// isEndOfStream recognizes the ways in which a server or a proxy ends a watch that can be resumed.
func isEndOfStream(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) || utilnet.IsProbableEOF(err) || utilnet.IsTimeout(err)
}
