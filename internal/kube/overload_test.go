package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

// refuse fails the requests with a verb, or all if it is empty.
func refuse(s *kubetest.Server, verb string, err error) {
	s.Intercept(func(r kubetest.Request) error {
		if verb == "" || r.Verb == verb {
			return err
		}
		return nil
	})
}

func TestShedWatchesAreResumedWithoutAList(t *testing.T) {
	for retryAfter, most := range map[int]int{0: 5, 1: 5, 20: 1} {
		withObjects(t, func(t *testing.T, s *kubetest.Server, objects *kube.Objects) {
			const secrets = 300
			for i := range secrets {
				defer objects.Watch(podenv.Ref{Kind: podenv.Secret, Namespace: "ns", Name: fmt.Sprint("s", i)}, func() {})()
			}
			time.Sleep(time.Minute)
			refuse(s, "watch", apierrors.NewTooManyRequests("busy", retryAfter))
			s.DropWatches()
			synctest.Wait()
			kubetest.Put(s, "secrets", &v1.Secret{ObjectMeta: named("s7")})
			before := s.Count("secrets", "watch")
			time.Sleep(30 * time.Second)
			if tries := s.Count("secrets", "watch") - before; tries == 0 || tries > most {
				t.Errorf("Retry-After %d: %d watches in 30 s, want at most %d", retryAfter, tries, most)
			}
			if _, err := s.Client.Leases().Get(t.Context(), "node"); !apierrors.IsNotFound(err) {
				t.Errorf("another kind of request gives %v", err)
			}

			time.Sleep(time.Hour)
			s.Intercept(nil)
			time.Sleep(35 * time.Second)
			if _, err := objects.Secret(t.Context(), "ns", "s7"); err != nil || s.Count("secrets", "list") != secrets || s.Watches() != secrets+1 {
				t.Errorf("afterwards: %v, with %d lists and %d open watches", err, s.Count("secrets", "list"), s.Watches())
			}
			if lines := s.Logged("is overloaded"); lines == 0 || lines > 61 {
				t.Errorf("%d log lines in an hour", lines)
			}
		})
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestEveryKindOfRequestSlowsDown(t *testing.T) {
	for _, refusal := range []error{
		apierrors.NewTooManyRequests("busy", 1), apierrors.NewServiceUnavailable("busy"), apierrors.NewTimeoutError("busy", 0),
		apierrors.NewInternalError(errors.New("etcdserver: request timed out")),
	} {
		withObjects(t, func(t *testing.T, s *kubetest.Server, objects *kube.Objects) {
			const callers = 10
			refuse(s, "", refusal)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			c := s.Client
			calls := map[string]func() error{
				"pods": func() error {
					return errors.Join(errorOf(c.Pods("ns").Patch(ctx, "p", []byte("{}"), "status")), c.Pods("ns").Delete(ctx, "p", "uid"))
				},
				"configmaps":      func() error { return errorOf(c.ConfigMaps().List(ctx, kube.Named("c"))) },
				"leases":          func() error { return errorOf(c.Leases().Get(ctx, "node")) },
				"events":          func() error { return errorOf(c.Events("ns").Create(ctx, &v1.Event{})) },
				"serviceaccounts": func() error { return errorOf(objects.Token(ctx, "ns", "default", authenticationv1.TokenRequestSpec{})) },
				"certificatesigningrequests": func() error {
					return errorOf(c.SigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{}))
				},
				"tokenreviews":         func() error { return errorOf(c.ReviewToken(ctx, authenticationv1.TokenReviewSpec{})) },
				"subjectaccessreviews": func() error { return errorOf(c.ReviewAccess(ctx, authorizationv1.SubjectAccessReviewSpec{})) },
			}
			var running sync.WaitGroup
			for resource, call := range calls {
				for range callers {
					running.Go(func() {
						// A caller that retries at once is the worst there can be.
						for range 100 {
							if err := call(); !kube.Refused(err) && ctx.Err() == nil {
								t.Errorf("%s: got %v, want %v", resource, err, refusal)
							}
						}
					})
				}
			}
			running.Wait()
			for resource := range calls {
				if sent := s.Count(resource, "get", "list", "create", "patch", "delete"); sent < 5 || sent > callers+10 {
					t.Errorf("%v: %d requests for %s in a minute", refusal, sent, resource)
				}
			}
		})
	}
}

func TestLongRetryAfterIsObeyedExceptByTheLease(t *testing.T) {
	withObjects(t, func(t *testing.T, s *kubetest.Server, _ *kube.Objects) {
		refuse(s, "", apierrors.NewTooManyRequests("busy", 30))
		time.AfterFunc(time.Second, func() { s.Intercept(nil) })
		began := time.Now()
		var running sync.WaitGroup
		running.Go(func() {
			if _, err := s.Client.Leases().Get(t.Context(), "node"); !apierrors.IsNotFound(err) || time.Since(began) > 9*time.Second {
				t.Errorf("the lease: %v after %v", err, time.Since(began))
			}
		})
		if _, err := s.Client.Pods("ns").Get(t.Context(), "p"); !apierrors.IsNotFound(err) || time.Since(began) < 30*time.Second {
			t.Errorf("a pod: %v after %v", err, time.Since(began))
		}
		running.Wait()
	})
}

func TestFailingServerIsListedRarely(t *testing.T) {
	future := apierrors.NewTimeoutError("too large", 1)
	future.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}}
	broken := apierrors.NewInternalError(errors.New("broken"))
	for _, c := range []struct {
		verb string
		err  error
	}{{"list", broken}, {"watch", broken}, {"watch", apierrors.NewResourceExpired("too old")}, {"watch", future}} {
		withObjects(t, func(t *testing.T, s *kubetest.Server, _ *kube.Objects) {
			refuse(s, c.verb, c.err)
			s.SetDown(true)
			time.Sleep(time.Second)
			s.SetDown(false)
			time.Sleep(time.Minute)
			before := s.Count("services", "list")
			time.Sleep(10 * time.Minute)
			if lists := s.Count("services", "list") - before; lists < 19 || lists > 27 {
				t.Errorf("with %v for each %s: %d lists in ten minutes", c.err, c.verb, lists)
			}
		})
	}
}

// answers is a transport that makes up each answer.
type answers func(*http.Request) (*http.Response, error)

func (a answers) RoundTrip(req *http.Request) (*http.Response, error) { return a(req) }

func clientOf(t *testing.T, s *kubetest.Server, a answers) *kube.Client {
	t.Helper()
	client, err := kube.New(&rest.Config{Host: "http://localhost", WrapTransport: func(http.RoundTripper) http.RoundTripper { return a }}, s.Log)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func answer(contentType, body string) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func TestWatchThatEndsWithA429IsResumedWhereItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists, resumed atomic.Int32
		client := clientOf(t, kubetest.New(t), func(req *http.Request) (*http.Response, error) {
			switch req.URL.Query().Get("resourceVersion") {
			case "":
				lists.Add(1)
				return answer("application/json", `{"apiVersion":"v1","kind":"PodList","metadata":{"resourceVersion":"1"}}`)
			case "2":
				resumed.Add(1)
			}
			return answer("application/json", `{"type":"BOOKMARK","object":{"apiVersion":"v1","kind":"Pod","metadata":{"resourceVersion":"2"}}}
				{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","code":429,"details":{"retryAfterSeconds":10}}}`)
		})
		ctx, cancel := context.WithTimeout(t.Context(), 29*time.Second)
		defer cancel()
		client.Pods("").Follow(ctx, kube.Follower[*v1.Pod]{Selector: kube.Named("p"), MaxRetry: time.Second, Replace: func([]*v1.Pod) {}, Listed: func(error) {}})
		if lists.Load() != 1 || resumed.Load() != 2 {
			t.Errorf("%d lists and %d resumed watches", lists.Load(), resumed.Load())
		}
	})
}

func TestLimitSparesTheHeartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := kubetest.New(t)
		s.Client.Limit(2, 4)
		began := time.Now()
		for range 10 {
			_, _ = s.Client.Pods("ns").Get(t.Context(), "p")
		}
		if took := time.Since(began); took != 3*time.Second {
			t.Errorf("ten requests took %v", took)
		}
		for range 10 {
			_, _ = s.Client.Leases().Get(t.Context(), "node")
			_, _ = s.Client.Nodes().Get(t.Context(), "node")
		}
		if took := time.Since(began); took != 3*time.Second {
			t.Errorf("with the heartbeat's they took %v", took)
		}
	})
}

func TestEachCauseOfAnOutageIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := kubetest.New(t)
		var failure error
		client := clientOf(t, s, func(*http.Request) (*http.Response, error) {
			if failure != nil {
				return nil, failure
			}
			return answer("text/html", "<h1>Log in to the guest network</h1>")
		})
		for outage := 1; outage <= 2; outage++ {
			for i := range 60 {
				for _, text := range []string{
					"connection refused", fmt.Sprintf("read tcp 192.0.2.1:%d->192.0.2.9:6443: connection reset by peer", 40000+i),
					fmt.Sprintf("x509: certificate has expired: current time 2030-01-01T00:%02d:00Z is after 2029-01-01T00:00:00Z", i),
				} {
					failure = errors.New(text)
					_, _ = client.Nodes().Get(t.Context(), "node")
				}
			}
			if s.Logged("refused") != outage || s.Logged("reset by peer") != outage || s.Logged("has expired") != outage {
				t.Errorf("after %d outages there are %d lines", outage, s.Logged("is unreachable"))
			}

			failure = nil
			trouble := kube.ErrorLog{Log: s.Log, Task: "read the Node"}
			for range 3 {
				_, err := client.Nodes().Get(t.Context(), "node")
				trouble.Note(err)
			}
			if lines := s.Logged("text/html"); lines != outage {
				t.Errorf("an answer that is not the API server's is logged %d times", lines)
			}
		}
	})
}

func TestRequestThatOutlastsItsDeadlineIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := kubetest.New(t)
		client := clientOf(t, s, func(*http.Request) (*http.Response, error) {
			time.Sleep(time.Hour) // As a credential plugin may.
			if s.Logged("no answer in time") != 1 {
				t.Error("nothing is logged")
			}
			return nil, io.EOF
		})
		_, _ = client.Nodes().Get(t.Context(), "node")
	})
}
