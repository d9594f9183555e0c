package provider

import (
	"context"

	"github.com/virtual-kubelet/virtual-kubelet/node/nodeutil"
	v1 "k8s.io/api/core/v1"
	listers "k8s.io/client-go/listers/core/v1"

	"github.com/keelet/keelet/internal/app/providernode"
	"github.com/keelet/keelet/internal/kube"
)

// newListers returns the listers of a provider, and a function that ends their watches.
func newListers(ctx context.Context, client *kube.Client, pods *providernode.Cache[*v1.Pod]) (_ nodeutil.ProviderConfig, closeAll func()) {
	ctx, cancel := context.WithCancel(ctx)
	configMaps, awaitConfigMaps := providernode.NewCache(ctx, "configmaps", client.ConfigMaps())
	secrets, awaitSecrets := providernode.NewCache(ctx, "secrets", client.Secrets())
	services, awaitServices := providernode.NewCache(ctx, "services", client.Services())
	config := nodeutil.ProviderConfig{
		Pods: podLister{pods.In("")}, ConfigMaps: configMapLister{configMaps.In("")},
		Secrets: secretLister{secrets.In("")}, Services: serviceLister{services.In("")},
	}
	return config, func() {
		cancel()
		awaitConfigMaps()
		awaitSecrets()
		awaitServices()
	}
}

type (
	podLister       struct{ providernode.Lister[*v1.Pod] }
	configMapLister struct {
		providernode.Lister[*v1.ConfigMap]
	}
	secretLister struct {
		providernode.Lister[*v1.Secret]
	}
	serviceLister struct {
		providernode.Lister[*v1.Service]
	}
)

func (l podLister) Pods(namespace string) listers.PodNamespaceLister { return l.In(namespace) }

func (l configMapLister) ConfigMaps(namespace string) listers.ConfigMapNamespaceLister {
	return l.In(namespace)
}

func (l secretLister) Secrets(namespace string) listers.SecretNamespaceLister { return l.In(namespace) }

func (l serviceLister) Services(namespace string) listers.ServiceNamespaceLister {
	return l.In(namespace)
}
