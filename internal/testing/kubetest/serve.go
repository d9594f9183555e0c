package kubetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/keelet/keelet/internal/kube"
)

// exchange is one request, with the means to answer it.
type exchange struct {
	Request
	subresource string
	selector    fields.Selector
	body        []byte
	wire        runtime.SerializerInfo
	encoder     runtime.Encoder
}

func parse(r *http.Request, codecs runtime.NegotiatedSerializer) (*exchange, error) {
	// The path is /api/v1 or /apis/GROUP/v1, perhaps a namespace, and the rest.
	_, path, _ := strings.Cut(r.URL.Path, "/v1/")
	parts := append(strings.Split(path, "/"), "", "")
	if parts[0] == "namespaces" {
		parts = parts[2:]
	}
	verbs := map[string]string{"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
	x := &exchange{Request: Request{Verb: verbs[r.Method], Resource: parts[0], Name: parts[1], Context: r.Context()}, subresource: parts[2]}
	if r.URL.Query().Has("watch") {
		x.Verb = "watch"
	} else if x.Verb == "get" && x.Name == "" {
		x.Verb = "list"
	}
	x.wire, _ = runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	x.encoder = codecs.EncoderForVersion(x.wire.Serializer, v1.SchemeGroupVersion)

	var err error
	if x.body, err = io.ReadAll(r.Body); err == nil {
		x.selector, err = fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	}
	return x, err
}

func (x *exchange) selects(obj kube.Object) bool {
	set := fields.Set{"metadata.name": obj.GetName()}
	switch obj := obj.(type) {
	case *v1.Pod:
		set["spec.nodeName"] = obj.Spec.NodeName
	case *v1.Service:
		set["spec.clusterIP"] = obj.Spec.ClusterIP
	}
	return x.selector.Matches(set)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	x, err := parse(r, s.codecs)
	s.mu.Lock()
	s.requests = append(s.requests, x.Request)
	intercept := s.intercept
	s.mu.Unlock()
	if err == nil && intercept != nil {
		err = intercept(x.Request)
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	var answer runtime.Object
	if err == nil && x.Verb == "watch" {
		from, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
		seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
		s.watch(w, x, from, time.After(time.Duration(seconds)*time.Second))
		return
	} else if err == nil {
		answer, err = s.answer(x)
	}
	if err != nil {
		status, ok := errors.AsType[*apierrors.StatusError](err)
		if !ok {
			status = apierrors.NewInternalError(err)
		}
		if details := status.ErrStatus.Details; details != nil && details.RetryAfterSeconds > 0 {
			w.Header().Set("Retry-After", fmt.Sprint(details.RetryAfterSeconds))
		}
		w.WriteHeader(int(status.ErrStatus.Code))
		answer = &status.ErrStatus
	}
	_ = x.encoder.Encode(answer.DeepCopyObject(), w)
}

func (s *Server) answer(x *exchange) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	group := schema.GroupResource{Resource: x.Resource}
	conflict := apierrors.NewConflict(group, x.Name, errors.New("a precondition failed"))
	old := s.objects[x.Resource][x.Name]
	if x.Name != "" && old == nil {
		return nil, apierrors.NewNotFound(group, x.Name)
	}
	sent, err := x.decode(old)
	if err != nil {
		return nil, err
	}
	switch sent := sent.(type) {
	case nil:
		if x.Verb == "list" {
			return s.listLocked(x)
		}
		return old, nil
	case *metav1.DeleteOptions:
		if *sent.Preconditions.UID != old.GetUID() {
			return nil, conflict
		}
		s.deleteLocked(x.Resource, x.Name)
		return old, nil
	case *authenticationv1.TokenRequest:
		sent.Status.Token = "token of " + x.Name
		return sent, nil
	}
	obj := sent.(kube.Object)
	if old == nil && s.objects[x.Resource][obj.GetName()] != nil {
		return nil, apierrors.NewAlreadyExists(group, obj.GetName())
	}
	if old != nil && (obj.GetUID() != old.GetUID() || obj.GetResourceVersion() != old.GetResourceVersion()) {
		return nil, conflict
	}
	if s.admit != nil {
		if err := s.admit(old, obj, x.subresource); err != nil {
			return nil, err
		}
	}
	return s.storeLocked(x.Resource, obj), nil
}

func (x *exchange) decode(old kube.Object) (runtime.Object, error) {
	switch x.Verb {
	case "get", "list":
		return nil, nil
	case "patch":
		text, err := json.Marshal(old)
		if err != nil {
			return nil, err
		}
		if text, err = jsonpatch.MergePatch(text, x.body); err != nil {
			return nil, err
		}
		patched := reflect.New(reflect.TypeOf(old).Elem()).Interface().(runtime.Object)
		return patched, json.Unmarshal(text, patched)
	}
	return runtime.Decode(x.wire.Serializer, x.body)
}

func (s *Server) listLocked(x *exchange) (runtime.Object, error) {
	list := map[string]runtime.Object{
		"pods": &v1.PodList{}, "nodes": &v1.NodeList{}, "configmaps": &v1.ConfigMapList{}, "secrets": &v1.SecretList{},
		"services": &v1.ServiceList{}, "clustertrustbundles": &certificatesv1.ClusterTrustBundleList{},
		"certificatesigningrequests": &certificatesv1.CertificateSigningRequestList{},
	}[x.Resource]
	var items []runtime.Object
	for _, obj := range s.objects[x.Resource] {
		if x.selects(obj) {
			items = append(items, obj)
		}
	}
	list.(metav1.ListInterface).SetResourceVersion(fmt.Sprint(len(s.history)))
	return list, meta.SetList(list, items)
}

func (s *Server) watch(w http.ResponseWriter, x *exchange, from int, end <-chan time.Time) {
	count := func(n int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watches += n
	}
	count(1)
	defer count(-1)
	frames := x.wire.StreamSerializer.NewFrameWriter(w)
	for {
		s.mu.Lock()
		news, changed, dropped := s.history[from:], s.changed, s.dropped
		s.mu.Unlock()
		from += len(news)
		for _, c := range news {
			if c.resource == x.Resource && x.selects(c.object) {
				raw, _ := runtime.Encode(x.encoder, clone(c.object))
				frame, _ := (&metav1.WatchEvent{Type: string(c.kind), Object: runtime.RawExtension{Raw: raw}}).Marshal()
				_, _ = frames.Write(frame)
			}
		}
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-dropped:
			return
		case <-end:
			return
		case <-x.Context.Done():
			return
		}
	}
}
