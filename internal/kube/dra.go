package kube

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keelet/keelet/internal/core/claims"
)

// DRA is what the node's ResourceClaims need of the API server. It asks for JSON, since the API's
// types for this group would add much to the program.
type DRA struct {
	Client *Client
	Node   string
}

func (d DRA) resource(name, namespace string) Resource[*metav1.PartialObjectMetadata] {
	return Resource[*metav1.PartialObjectMetadata]{d.Client, "/apis/resource.k8s.io/v1", name, namespace}
}

// ResourceClaim reads a claim.
func (d DRA) ResourceClaim(ctx context.Context, namespace, name string) (*claims.Object, error) {
	r := d.resource("resourceclaims", namespace)
	text, err := retryForbidden(ctx, d.Client, func() ([]byte, error) {
		result, err := r.exchange(ctx, single, requestTimeout, r.request("GET").Name(name).SetHeader("Accept", runtime.ContentTypeJSON))
		if err != nil {
			return nil, err
		}
		return result.Raw()
	})
	if err != nil {
		return nil, err
	}
	var claim claims.Object
	if err := json.Unmarshal(text, &claim); err != nil {
		return nil, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	claim.ManagedFields = nil
	return &claim, nil
}

// DeleteResourceSlices deletes some of the node's. A server that has no such resource has none.
func (d DRA) DeleteResourceSlices(ctx context.Context, which claims.DeleteSlices) error {
	terms := []fields.Selector{fields.OneTermEqualSelector("spec.nodeName", d.Node)}
	if which.Driver != "" {
		terms = append(terms, fields.OneTermEqualSelector("spec.driver", which.Driver))
	}
	for _, driver := range which.Except {
		terms = append(terms, fields.OneTermNotEqualSelector("spec.driver", driver))
	}
	r := d.resource("resourceslices", "")
	_, err := r.exchange(ctx, listing, listTimeout, r.request("DELETE").Param("fieldSelector", fields.AndSelectors(terms...).String()))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
