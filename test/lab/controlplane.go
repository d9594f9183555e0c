package lab

import (
	"context"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	apiAddress = "127.0.0.1:6443"
	etcdDir    = "/run/etcd"
	// startTimeout bounds each wait for a part of the lab to come up.
	startTimeout = 2 * time.Minute
)

// The audit log holds what nodes asked for, and nothing else.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: ["system:nodes"]}
- {level: None}
`

func (l *Lab) startControlPlane(ctx context.Context) (err error) {
	if l.ca, err = issue(nil, l.path("pki", "ca"), pkix.Name{CommonName: "lab"}); err != nil {
		return err
	}
	admin, adminErr := l.Issue("admin", "system:masters")
	server, serverErr := l.Issue("api-server")
	tokens, tokensErr := l.Issue("service-accounts")
	// The aggregator's identity must come from an authority that signs no user's.
	aggregator, aggregatorErr := issue(nil, l.path("pki", "aggregator"), pkix.Name{CommonName: "aggregator"})
	if err := errors.Join(adminErr, serverErr, tokensErr, aggregatorErr,
		l.writeKubeconfig(l.Kubeconfig, apiAddress, admin),
		writeFile(l.path("audit.yaml"), []byte(auditPolicy))); err != nil {
		return err
	}
	if err := l.connect(); err != nil {
		return err
	}

	etcd := l.Process("etcd", "etcd", "--data-dir="+etcdDir, "--unsafe-no-fsync")
	l.APIServer = l.Process("kube-apiserver", "kube-apiserver",
		"--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+HostIP, "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file="+server.Cert, "--tls-private-key-file="+server.Key, "--client-ca-file="+l.CAFile(),
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+tokens.Key, "--service-account-signing-key-file="+tokens.Key,
		"--kubelet-client-certificate="+admin.Cert, "--kubelet-client-key="+admin.Key,
		"--kubelet-preferred-address-types=InternalIP",
		"--enable-aggregator-routing", "--requestheader-client-ca-file="+aggregator.Cert,
		"--proxy-client-cert-file="+aggregator.Cert, "--proxy-client-key-file="+aggregator.Key,
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--audit-policy-file="+l.path("audit.yaml"), "--audit-log-path="+l.auditLog())
	common := []string{"--kubeconfig=" + l.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500"}
	scheduler := l.Process("kube-scheduler", "kube-scheduler", common...)
	controllers := l.Process("kube-controller-manager", "kube-controller-manager", append([]string{
		"--root-ca-file=" + l.CAFile(), "--service-account-private-key-file=" + tokens.Key,
		"--flex-volume-plugin-dir=" + l.path("flex"),
	}, common...)...)
	l.ControlPlane = []*Process{etcd, l.APIServer, scheduler, controllers}
	return l.runControlPlane(ctx)
}

func (l *Lab) runControlPlane(ctx context.Context) error {
	etcd, scheduler, controllers := l.ControlPlane[0], l.ControlPlane[2], l.ControlPlane[3]
	if err := errors.Join(etcd.Start(), l.StartAPIServer(ctx)); err != nil {
		return err
	}
	if err := errors.Join(scheduler.Start(), controllers.Start()); err != nil {
		return err
	}
	return controllers.Await(ctx, func(ctx context.Context) error { return l.namespaceReady(ctx, metav1.NamespaceDefault) })
}

// ResetCluster starts the control plane again with no object in it. Credentials stay valid.
func (l *Lab) ResetCluster(ctx context.Context) error {
	for _, process := range l.ControlPlane {
		if err := process.Stop(syscall.SIGKILL); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(etcdDir); err != nil {
		return err
	}
	return l.runControlPlane(ctx)
}

// StartAPIServer starts the API server and waits until it is ready.
func (l *Lab) StartAPIServer(ctx context.Context) error {
	if err := l.APIServer.Start(); err != nil {
		return err
	}
	return l.APIServer.Await(ctx, func(ctx context.Context) error {
		return l.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

func (l *Lab) connect() (err error) {
	if l.Config, err = clientcmd.BuildConfigFromFlags("", l.Kubeconfig); err != nil {
		return err
	}
	l.Config.QPS = -1
	l.Config.ContentType = runtime.ContentTypeProtobuf
	l.Client, err = kubernetes.NewForConfig(l.Config)
	return err
}

// AddNamespace makes a namespace and waits until it can hold ordinary pods.
func (l *Lab) AddNamespace(ctx context.Context, name string) error {
	namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if _, err := l.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return err
	}
	return Poll(ctx, startTimeout, func(ctx context.Context) error { return l.namespaceReady(ctx, name) })
}

// namespaceReady checks that the controllers have given a namespace what a token volume needs.
func (l *Lab) namespaceReady(ctx context.Context, namespace string) error {
	_, accountErr := l.Client.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{})
	_, bundleErr := l.Client.CoreV1().ConfigMaps(namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	return errors.Join(accountErr, bundleErr)
}

func writeJSON[T any](path string, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return writeFile(path, text)
}
