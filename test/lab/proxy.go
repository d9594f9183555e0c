package lab

import (
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Proxy stands between an agent and its runtime. It passes everything on, but
// for the calls and events that a test takes over.
type Proxy struct {
	server  *grpc.Server
	runtime *grpc.ClientConn

	mu sync.Mutex
	// handlers are by the type of their request.
	handlers map[reflect.Type]handler
	events   EventFilter
}

type handler func(ctx context.Context, method string, request proto.Message) (proto.Message, error)

// EventFilter passes an event on by calling send: never, once or often, at once
// or later, from any goroutine.
type EventFilter func(event *cri.ContainerEventResponse, send func())

func newProxy(socket string, runtime *grpc.ClientConn) (*Proxy, error) {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	p := &Proxy{runtime: runtime, handlers: map[reflect.Type]handler{}}
	p.server = grpc.NewServer(grpc.UnknownServiceHandler(p.serve))
	go p.server.Serve(listener) //nolint:errcheck // it ends when the node is removed
	return p, nil
}

// Intercept takes over the CRI call that has the given types of request and
// response, until release is called. To reach the runtime, handle calls forward.
func Intercept[Request, Response any](
	p *Proxy,
	handle func(ctx context.Context, request *Request, forward func(context.Context) (*Response, error)) (*Response, error),
) (release func()) {
	key := reflect.TypeFor[*Request]()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handlers[key] = func(ctx context.Context, method string, request proto.Message) (proto.Message, error) {
		response, err := handle(ctx, any(request).(*Request), func(ctx context.Context) (*Response, error) {
			response := new(Response)
			return response, p.runtime.Invoke(ctx, method, request, response)
		})
		return any(response).(proto.Message), err
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.handlers, key)
	}
}

// FilterEvents takes over the runtime's event stream. Nil gives it back.
func (p *Proxy) FilterEvents(filter EventFilter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = filter
}

// serve carries one call. Every call of a runtime has a single request.
func (p *Proxy) serve(_ any, agent grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(agent)
	newRequest, newResponse := messagesOf(method)
	request := newRequest()
	if err := agent.RecvMsg(request); err != nil {
		return err
	}
	incoming, _ := metadata.FromIncomingContext(agent.Context())
	ctx := metadata.NewOutgoingContext(agent.Context(), incoming)

	p.mu.Lock()
	handle := p.handlers[reflect.TypeOf(request)]
	p.mu.Unlock()
	if handle != nil {
		response, err := handle(ctx, method, request)
		if err != nil {
			return err
		}
		return agent.SendMsg(response)
	}

	runtime, err := p.runtime.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	// A stream's real error comes from RecvMsg.
	_ = errors.Join(runtime.SendMsg(request), runtime.CloseSend())
	var sending sync.Mutex
	for {
		response := newResponse()
		if err := runtime.RecvMsg(response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		send := func() {
			sending.Lock()
			defer sending.Unlock()
			_ = agent.SendMsg(response) // If the agent has gone, so has ctx.
		}
		p.mu.Lock()
		filter := p.events
		p.mu.Unlock()
		if event, ok := response.(*cri.ContainerEventResponse); ok && filter != nil {
			filter(event, send)
		} else {
			send()
		}
	}
}

// messagesOf returns makers of a method's messages. Those of services other than
// CRI travel as the unknown fields of an empty message.
func messagesOf(method string) (request, response func() proto.Message) {
	name := protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", "."))
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
	descriptor, ok := found.(protoreflect.MethodDescriptor)
	if !ok {
		opaque := func() proto.Message { return new(emptypb.Empty) }
		return opaque, opaque
	}
	maker := func(message protoreflect.MessageDescriptor) func() proto.Message {
		// The file that declares the method registers its types too.
		kind, _ := protoregistry.GlobalTypes.FindMessageByName(message.FullName())
		return func() proto.Message { return kind.New().Interface() }
	}
	return maker(descriptor.Input()), maker(descriptor.Output())
}
