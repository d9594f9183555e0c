package credentials

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/durable"
)

// The values of imagePullCredentialsVerificationPolicy.
const (
	neverVerify            = "NeverVerify"
	neverVerifyPreloaded   = "NeverVerifyPreloadedImages"
	neverVerifyAllowlisted = "NeverVerifyAllowlistedImages"
	alwaysVerify           = "AlwaysVerify"
)

const (
	recordVersion = "kubelet.config.k8s.io/v1beta1"
	filePrefix    = "sha256-"
	// maxHolders bounds a record. A holder that is dropped from it has to pull again.
	maxHolders = 100
)

// Grants remembers who has shown that they may pull an image, so that a pod cannot
// use a present image that it could not have pulled itself. Its files
// are the kubelet's, so the knowledge survives a change of agent. A nil Grants
// allows everything.
type Grants struct {
	files           fileStore
	pulling, pulled string
	policy          string
	allowlist       []string

	mu sync.Mutex
	// inFlight counts the pulls with private logins, by image name.
	inFlight map[string]int
	// unconfirmed holds the images that a pull may have left without a record.
	unconfirmed map[string]bool
	// keptByPrune holds the records that a [Grants.Prune] in progress must leave.
	keptByPrune map[string]bool

	// pruning is held throughout a [Grants.Prune].
	pruning sync.Mutex
}

// pulledRecord is the kubelet's ImagePulledRecord.
type pulledRecord struct {
	metav1.TypeMeta
	Updated  metav1.Time        `json:"lastUpdatedTime"`
	ImageRef string             `json:"imageRef"`
	Holders  map[string]holders `json:"credentialMapping,omitempty"`
}

// holders are those who may use an image under one name.
type holders struct {
	Secrets  []secretHolder `json:"kubernetesSecrets,omitempty"`
	Accounts []Object       `json:"kubernetesServiceAccounts,omitempty"`
	Everyone bool           `json:"nodePodsAccessible,omitempty"`
}

type secretHolder struct {
	Object
	Fingerprint string `json:"credentialHash"`
}

// OpenGrants keeps its records under the agent's root directory, or in memory if
// that is empty. The policy and the allowlist are as in the kubelet's
// configuration, and may be empty.
func OpenGrants(rootDir, policy string, allowlist []string) (*Grants, error) {
	switch policy {
	case "":
		policy = neverVerifyPreloaded
	case neverVerify, neverVerifyPreloaded, neverVerifyAllowlisted, alwaysVerify:
	default:
		return nil, fmt.Errorf("imagePullCredentialsVerificationPolicy: %q is not %s, %s, %s or %s",
			policy, neverVerify, neverVerifyPreloaded, neverVerifyAllowlisted, alwaysVerify)
	}
	dir := filepath.Join(rootDir, "image_manager")
	g := &Grants{
		pulling: filepath.Join(dir, "pulling"), pulled: filepath.Join(dir, "pulled"),
		policy: policy, allowlist: allowlist, inFlight: map[string]int{}, unconfirmed: map[string]bool{},
	}
	if rootDir == "" {
		g.files = &memoryFiles{contents: map[string][]byte{}}
		return g, nil
	}
	g.files = diskFiles{}
	var err error
	for _, dir := range []string{g.pulling, g.pulled} {
		err = errors.Join(err, os.MkdirAll(dir, 0o700), durable.RemoveUnfinished(dir, filePrefix))
	}
	return g, err
}

// Allows reports whether a pod may use an image that is present without pulling
// it again. It asks for the pod's logins only if they matter, and likewise for the ID of
// another name, which is empty if no such image is present.
func (g *Grants) Allows(name, id string, logins func() []Login, idOf func(name string) (string, error)) bool {
	if g == nil || g.policy == neverVerify {
		return true
	}
	// The intents are read first, because an intent is removed only after its record is written.
	intents, intentErr := g.intents(name)
	record, err := g.read(id)
	if errors.Is(err, fs.ErrNotExist) {
		mayHaveBrought := func(intent string) bool {
			if intent == name || isID(name, id) {
				return true
			}
			// An image has many names: with and without its registry or tag, and by its digest.
			other, err := idOf(intent)
			return err != nil || other == id
		}
		return intentErr == nil && g.trustsPreloaded(bareName(name)) && !slices.ContainsFunc(intents, mayHaveBrought)
	}
	h := record.Holders[bareName(name)]
	return h.Everyone || len(h.Secrets)+len(h.Accounts) > 0 && slices.ContainsFunc(logins(), h.include)
}

// intents returns the images of the private pulls that are in progress, or were cut short.
// A damaged intent still counts for the image named own, if its file has that image's name.
func (g *Grants) intents(own string) (images []string, _ error) {
	names, err := g.files.list(g.pulling)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !strings.HasPrefix(name, filePrefix) {
			continue
		}
		data, err := g.files.read(filepath.Join(g.pulling, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		var intent struct{ Image string }
		if filepath.Join(g.pulling, name) == fileFor(g.pulling, own) {
			images = append(images, own)
		} else if json.Unmarshal(data, &intent) == nil && intent.Image != "" {
			images = append(images, intent.Image)
		}
	}
	return images, nil
}

// isID reports whether a name is an image's ID, or the start of it. A runtime knows an
// image by that before the pull has given it any other name.
func isID(name, id string) bool {
	return strings.HasPrefix(strings.TrimPrefix(id, "sha256:"), strings.TrimPrefix(name, "sha256:"))
}

func (g *Grants) trustsPreloaded(name string) bool {
	return g.policy == neverVerifyPreloaded ||
		g.policy == neverVerifyAllowlisted && slices.ContainsFunc(g.allowlist, func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, "*")
			return name == pattern || wild && strings.HasPrefix(name, prefix)
		})
}

// include accepts the same password in another Secret, and a new password in
// the same Secret.
func (h holders) include(l Login) bool {
	if l.Secret == (Object{}) {
		return slices.Contains(h.Accounts, l.Account)
	}
	fingerprint := l.fingerprint()
	return slices.ContainsFunc(h.Secrets, func(s secretHolder) bool {
		return s.Object == l.Secret || s.Fingerprint == fingerprint
	})
}

// Track runs a pull and records who made it. The pull returns the image's ID.
// If it fails, it says whether the image may have arrived all the same; until a
// later pull succeeds, that image then does not pass for a preloaded one.
func (g *Grants) Track(name string, login Login, pull func() (id string, unsure bool, err error)) error {
	if g == nil {
		_, _, err := pull()
		return err
	}
	if err := g.begin(name, login); err != nil {
		return fmt.Errorf("record the pull: %w", err)
	}
	id, unsure, err := pull()

	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		if err = g.grantLocked(name, id, login); err != nil {
			err, unsure = fmt.Errorf("record the pull: %w", err), true
		} else {
			delete(g.unconfirmed, name)
		}
	}
	if login.private() {
		if err != nil && unsure {
			g.unconfirmed[name] = true
		}
		g.inFlight[name]--
		if g.inFlight[name] == 0 {
			delete(g.inFlight, name)
		}
	}
	if g.inFlight[name] == 0 && !g.unconfirmed[name] && (err == nil || login.private()) {
		_ = g.files.remove(fileFor(g.pulling, name)) // An intent that stays only costs one more pull.
	}
	return err
}

// begin writes the intent file of a private pull, in case the agent dies during it.
func (g *Grants) begin(name string, login Login) error {
	if !login.private() {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inFlight[name] == 0 {
		file := fileFor(g.pulling, name)
		if _, err := g.files.read(file); err == nil {
			g.unconfirmed[name] = true
		} else if err := g.writeJSON(file, map[string]string{"kind": "ImagePullIntent", "apiVersion": recordVersion, "image": name}); err != nil {
			return err
		}
	}
	g.inFlight[name]++
	return nil
}

func (g *Grants) grantLocked(name, id string, login Login) error {
	if g.keptByPrune != nil {
		g.keptByPrune[fileFor(g.pulled, id)] = true
	}
	record, _ := g.read(id) // A damaged record is begun afresh.
	h := record.Holders[bareName(name)]
	secret := secretHolder{login.Secret, login.fingerprint()}
	switch {
	case h.Everyone, slices.Contains(h.Secrets, secret), slices.Contains(h.Accounts, login.Account):
		return nil
	case !login.private():
		h = holders{Everyone: true}
	case login.Secret != Object{}:
		h.Secrets = append(h.Secrets[max(0, len(h.Secrets)+1-maxHolders):], secret)
	default:
		h.Accounts = append(h.Accounts[max(0, len(h.Accounts)+1-maxHolders):], login.Account)
	}
	if record.Holders == nil {
		record.Holders = map[string]holders{}
	}
	record.Holders[bareName(name)] = h
	record.TypeMeta = metav1.TypeMeta{Kind: "ImagePulledRecord", APIVersion: recordVersion}
	record.Updated, record.ImageRef = metav1.Now(), id
	return g.writeJSON(fileFor(g.pulled, id), record)
}

// read returns an empty record with every error.
func (g *Grants) read(id string) (pulledRecord, error) {
	var record pulledRecord
	data, err := g.files.read(fileFor(g.pulled, id))
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	if err != nil {
		return pulledRecord{}, err
	}
	return record, nil
}

func (g *Grants) writeJSON(file string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return g.files.write(file, data)
}

func fileFor(dir, key string) string { return filepath.Join(dir, filePrefix+digest([]byte(key))) }

// bareName cuts the tag and the digest off an image's name.
func bareName(name string) string {
	name, _, _ = strings.Cut(name, "@")
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		return name[:colon]
	}
	return name
}
