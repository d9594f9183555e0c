package storage

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/core/volumes"
)

const (
	tokensKey = "csi.storage.k8s.io/serviceAccount.tokens"
	// defaultTokenSeconds is the API server's.
	defaultTokenSeconds = 3600
	// minSecret is the shortest value that is hidden. Shorter ones occur by chance.
	minSecret = 4
	// maxError bounds what a driver can put in events and in a claim's status.
	maxError = 2048
)

var errNoAPI = errors.New("this node has no API server")

// executor carries out one action.
type executor struct {
	*Config
	token podenv.TokenSource
	// hidden holds the secrets that the driver was given, which it may quote in an error.
	hidden []string
}

func (e *executor) do(ctx context.Context, action volumes.Action) (r volumes.Result) {
	var err error
	switch a := action.(type) {
	case volumes.Stage:
		r.Target, err = e.stage(ctx, a)
	case volumes.Publish:
		r.Target, err = e.publish(ctx, a)
	case volumes.Unpublish:
		err = e.Host.Unpublish(ctx, a)
	case volumes.Unstage:
		err = e.Host.Unstage(ctx, a)
	case volumes.Expand:
		err = e.expand(ctx, a)
	case volumes.Measure:
		r.Usage, err = e.Host.Measure(ctx, a)
	case volumes.GiveToGroup:
		err = e.Host.GiveToGroup(ctx, a)
	case volumes.InitFlex:
		r.Flex, err = e.Host.InitFlex(ctx, a)
	case volumes.Discard:
		err = e.Host.Discard(ctx, a)
	case volumes.Identify:
		r.Mount, err = e.identify(ctx, a.Damaged)
	case volumes.ReadAttachment:
		r.Attachment, err = e.API.Attachment(ctx, a.AttachmentName(e.Node))
		err = notSent(err)
	case volumes.ReadClaim:
		r.Claim, r.Spec, err = e.readClaim(ctx, a.Known)
		err = notSent(err)
	case volumes.WriteClaim:
		r.Claim, err = e.API.ChangeClaimStatus(ctx, a.Old, a.New)
		err = notSent(err)
	default:
		err = fmt.Errorf("keelet has no code to run the action %T", action)
	}
	if err == nil {
		return r
	}
	r = volumes.Result{Outcome: volumes.Uncertain, Error: e.redact(err.Error())}
	if failure, ok := errors.AsType[*volumes.CallError](err); ok {
		r.Outcome, r.Refusal = failure.Outcome, failure.Refusal
	}
	return r
}

func notSent(err error) error {
	if err == nil {
		return nil
	}
	return &volumes.CallError{Outcome: volumes.NotSent, Err: err}
}

func (e *executor) redact(text string) string {
	// The longest goes first, since it may contain another.
	slices.SortFunc(e.hidden, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, secret := range e.hidden {
		if secret = strings.TrimSpace(secret); len(secret) >= minSecret {
			quoted := strconv.Quote(secret)
			text = strings.NewReplacer(secret, "[secret]", quoted[1:len(quoted)-1], "[secret]").Replace(text)
		}
	}
	return strings.ToValidUTF8(text[:min(len(text), maxError)], "\uFFFD")
}

func (e *executor) stage(ctx context.Context, a volumes.Stage) (volumes.Target, error) {
	var ref *v1.SecretReference
	if s := a.Spec.Spec; s.CSI != nil && a.Capabilities.Stages {
		ref = s.CSI.NodeStageSecretRef
	} else if s.ISCSI != nil {
		ref = s.ISCSI.SecretRef
	}
	secrets, err := e.secrets(ctx, ref, "")
	if err != nil {
		return volumes.Target{}, err
	}
	return e.Host.Stage(ctx, a, secrets)
}

func (e *executor) publish(ctx context.Context, a volumes.Publish) (volumes.Target, error) {
	ref, kind := csiSource(a.Spec).NodePublishSecretRef, v1.SecretType("")
	if flex := a.Spec.Spec.FlexVolume; flex != nil && flex.SecretRef != nil {
		ref = &v1.SecretReference{Namespace: cmp.Or(flex.SecretRef.Namespace, a.Context[volumes.FlexNamespace]), Name: flex.SecretRef.Name}
		kind = v1.SecretType(flex.Driver)
	}
	secrets, err := e.secrets(ctx, ref, kind)
	if err != nil {
		return volumes.Target{}, err
	}
	if len(a.Tokens) > 0 {
		tokens, err := e.tokens(ctx, a)
		if err != nil {
			return volumes.Target{}, notSent(err)
		}
		if a.TokensInSecrets {
			secrets[tokensKey] = tokens
		} else {
			a.Context = maps.Clone(a.Context)
			a.Context[tokensKey] = tokens
		}
	}
	return e.Host.Publish(ctx, a, secrets)
}

func (e *executor) expand(ctx context.Context, a volumes.Expand) error {
	secrets, err := e.secrets(ctx, csiSource(a.Spec).NodeExpandSecretRef, "")
	if err != nil {
		return err
	}
	return e.Host.Expand(ctx, a, secrets)
}

func csiSource(spec *v1.PersistentVolume) *v1.CSIPersistentVolumeSource {
	return cmp.Or(spec.Spec.CSI, &v1.CSIPersistentVolumeSource{})
}

// secrets reads a Secret, unless its reference is nil. If a type is given, it must be of that.
func (e *executor) secrets(ctx context.Context, ref *v1.SecretReference, kind v1.SecretType) (map[string]string, error) {
	values := map[string]string{}
	if ref == nil {
		return values, nil
	}
	if e.API == nil {
		return nil, notSent(errNoAPI)
	}
	secret, err := e.API.Secret(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return nil, notSent(fmt.Errorf("reading the Secret %s/%s: %w", ref.Namespace, ref.Name, err))
	}
	if kind != "" && secret.Type != kind {
		return nil, notSent(fmt.Errorf("the Secret %s/%s is not of the type %s", ref.Namespace, ref.Name, kind))
	}
	for key, value := range secret.Data {
		values[key] = string(value)
		e.hidden = append(e.hidden, values[key], base64.StdEncoding.EncodeToString(value))
	}
	return values, nil
}

// tokens returns the pod's tokens as JSON, by audience.
func (e *executor) tokens(ctx context.Context, a volumes.Publish) (string, error) {
	tokens := map[string]authenticationv1.TokenRequestStatus{}
	for _, request := range a.Tokens {
		token, err := e.token(ctx, request.Audience, ptr.Deref(request.ExpirationSeconds, defaultTokenSeconds))
		if err != nil {
			return "", err
		}
		tokens[request.Audience], e.hidden = token, append(e.hidden, token.Token)
	}
	text, err := json.Marshal(tokens)
	return string(text), err
}

func (e *executor) readClaim(ctx context.Context, known *v1.PersistentVolumeClaim) (*v1.PersistentVolumeClaim, *v1.PersistentVolume, error) {
	claim, err := e.API.Claim(ctx, known.Namespace, known.Name)
	switch {
	case err != nil:
		return nil, nil, err
	case claim.UID != known.UID:
		return nil, nil, fmt.Errorf("the claim %s has been replaced by another", known.Name)
	case claim.ResourceVersion == known.ResourceVersion:
		return claim, nil, nil
	}
	spec, err := e.API.PersistentVolume(ctx, claim.Spec.VolumeName)
	return claim, spec, err
}

// identify asks the API server about a damaged mount. Its PersistentVolume has the mount's
// name, unless that is a staging of files, which the Node has in use.
func (e *executor) identify(ctx context.Context, d volumes.Damaged) (*volumes.Mount, error) {
	if e.API == nil {
		return nil, errNoAPI
	}
	if d.Name == "" {
		return e.identifyStaging(ctx, d)
	}
	spec, err := e.API.PersistentVolume(ctx, d.Name)
	// A node may read only the PersistentVolumes of its pods.
	if errors.Is(err, backend.ErrAbsent) || apierrors.IsForbidden(err) {
		return nil, nil
	}
	if err == nil {
		spec, err = migrated(spec)
	}
	if err != nil {
		return nil, err
	}
	id := volumes.IDOf(spec)
	if id.Plugin != d.Plugin {
		return nil, nil
	}
	return &volumes.Mount{Pod: d.Pod, Volume: volumes.Volume{ID: id, Name: d.Name, Block: d.Block}}, nil
}

func (e *executor) identifyStaging(ctx context.Context, d volumes.Damaged) (*volumes.Mount, error) {
	node, err := e.API.Node(ctx, e.Node)
	if err != nil {
		return nil, err
	}
	for _, name := range node.Status.VolumesInUse {
		driver, handle, _ := strings.Cut(strings.TrimPrefix(string(name), string(volumes.CSI)+"/"), "^")
		if v := (volumes.Volume{ID: volumes.ID{Plugin: volumes.CSI, Driver: driver, Handle: handle}}); d.IsStagingOf(v) {
			return &volumes.Mount{Volume: v}, nil
		}
	}
	return nil, nil
}
